// A synchronous job's balancing ordering between two steps. All devices make the same calls, which
// do nothing under other orderings. The first device talks to the order server, and tells the rest.
#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "worker/step/device_context.h"

namespace muster {

// Opens the orders at the start of a generation. After a failure only some workers may have ended
// an epoch; as none has then used the next orders, either state will do, but all need the same.
absl::Status OpenOrders(const DeviceContext& context, int64_t steps_done);
// Before a step: waits for the next orders, if an epoch is over.
absl::Status AwaitOrders(const DeviceContext& context, int64_t steps_done);
// Before a checkpoint or a stop: waits for the scan to reach this step, and takes it into the
// state.
absl::Status RefreshOrders(const DeviceContext& context, int64_t steps_done);

}  // namespace muster
