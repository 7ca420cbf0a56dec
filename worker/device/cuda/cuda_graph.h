#pragma once

#include <absl/status/statusor.h>
#include <c10/cuda/CUDAStream.h>

#include "worker/device/step_queue.h"

namespace muster {

// Records the launches of `work` on `stream`, which nothing else may use meanwhile, as one graph
// for each part. The results replay them on the current stream, and own the memory that `work`
// allocated. A failure leaves the device as it was.
absl::StatusOr<StepQueue::Replays> CaptureCudaGraphs(c10::cuda::CUDAStream stream,
                                                     StepQueue::Recordable work);

}  // namespace muster
