#pragma once

#include <string_view>

#include <absl/status/statusor.h>

#include "worker/model/archive/archive.h"
#include "worker/model/graph/graph.h"

namespace muster {

// The graph of an archive's program, with its subgraphs written out in place. It has at least one
// output, but no layers and no constants' data yet, and only requires_grad has decided its roles.
absl::StatusOr<Graph> ReadProgram(std::string_view json, const StoredTensors& tensors);

}  // namespace muster
