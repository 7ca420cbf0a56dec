#pragma once

#include <absl/status/statusor.h>

#include "worker/device/backend.h"
#include "worker/model/workload.h"

namespace muster {

// Refuses a job whose state, without its activations, cannot fit this worker when there are
// `workers.min` like it. The message says what would fit. Otherwise returns the fewest such workers
// that would do.
absl::StatusOr<int> CheckMemory(const Workload& workload, const Backend& backend,
                                int64_t memory_bytes);

}  // namespace muster
