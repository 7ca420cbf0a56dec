#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "worker/model/graph/graph.h"

namespace muster {

// A node without arguments for an archive's `target`, such as "torch.ops.aten.add.Tensor".
// Refuses operators that are not on the list. The list keeps out those that touch files, forge
// views or talk to other processes, but it is no sandbox.
absl::StatusOr<Node> NodeFor(const std::string& target);

}  // namespace muster
