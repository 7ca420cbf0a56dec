#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "worker/step/device_context.h"

namespace muster {

// Calls `use` on the group's first device with the whole state. All devices call this, between two
// steps. A sharded state's tensors are gathered one at a time as `use` loads them, and a load that
// fails with the group gives ABORTED.
absl::Status WithWholeSnapshot(const DeviceContext& context,
                               absl::FunctionRef<absl::Status(const Snapshot&)> use);

}  // namespace muster
