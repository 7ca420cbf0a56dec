#pragma once

#include <memory>

#include "worker/comm/collective.h"
#include "worker/comm/group_plan.h"

namespace muster {

// A worker's devices read each other's tensors directly. Only their combined tensor crosses the
// network, through Gloo.
absl::StatusOr<std::unique_ptr<Group>> ConnectCpuGroup(const GroupPlan& plan);

}  // namespace muster
