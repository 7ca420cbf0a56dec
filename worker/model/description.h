#pragma once

#include <string>

#include "worker/model/graph/graph.h"

namespace muster {

// Returns a text that is the same for each export of one module, whatever its weights. Checkpoints
// hold it, so neither of its checksums may change.
std::string DescribeExported(const Graph& graph);

}  // namespace muster
