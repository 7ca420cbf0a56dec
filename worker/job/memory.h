#pragma once

#include <absl/status/statusor.h>

#include "worker/device/backend.h"
#include "worker/workload/workload.h"

namespace muster {

// What CheckMemory has found out about a job that fits.
struct MemoryFit {
  // The fewest workers like this one among which the job would fit.
  int least_workers;
  // Whether the host can hold a copy of the training state besides.
  bool room_for_state_copy;
};

// Refuses a job whose state, without its activations, cannot fit this worker's devices and its host
// when there are `workers.min` like it. The message says what would fit.
absl::StatusOr<MemoryFit> CheckMemory(const Workload& workload, const Backend& backend,
                                      int64_t host_memory_bytes);

// Refuses a job whose checkpoints would have a file that is too large for the store of `output`.
absl::Status CheckFileSizes(const Workload& workload, const Backend& backend,
                            const std::string& output);

}  // namespace muster
