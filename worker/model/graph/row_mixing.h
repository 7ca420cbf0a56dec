#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Whether the way to the first output relates rows to rows, or uses a trained total over the rows
// other than linearly. No experiment need show that, since it may matter only later in training.
bool MixesRows(const Graph& graph);

}  // namespace muster
