#pragma once

#include <absl/status/status.h>

#include "worker/device/backend.h"
#include "worker/model/workload.h"

namespace muster {

// Refuses a job whose state, without its activations, cannot fit this worker when there are
// `workers.min` like it. The message says what would fit.
absl::Status CheckMemory(const Workload& workload, const Backend& backend, int64_t memory_bytes);

}  // namespace muster
