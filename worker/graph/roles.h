#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/graph/graph.h"

namespace muster {

// Finds the buffers that the graph changes, and the parameters that its first output does not
// depend on. PyTorch's optimizers pass those over, so they become fixed. Returns their names.
absl::StatusOr<std::vector<std::string>> AssignRoles(Graph& graph);

}  // namespace muster
