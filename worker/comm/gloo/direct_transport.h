#pragma once

#include <functional>
#include <memory>

#include <absl/status/statusor.h>

#include "worker/comm/group_plan.h"
#include "worker/comm/transport.h"

namespace muster {

// Connects the workers to each other over Gloo. Calls `show_activity` as a long transfer goes on. A
// lone worker rounds nothing.
absl::StatusOr<std::unique_ptr<Transport>> ConnectDirectTransport(
    const GroupPlan& plan, std::function<void()> show_activity);

}  // namespace muster
