#pragma once

#include <memory>
#include <vector>

#include "worker/collective/collective.h"
#include "worker/collective/group_plan.h"

namespace muster {

// One NCCL rank for each of `gpus`. Calls run on the device's current stream, and return when
// they are complete.
absl::StatusOr<std::unique_ptr<Group>> ConnectNcclGroup(const GroupPlan& plan,
                                                        const std::vector<int>& gpus);

}  // namespace muster
