#pragma once

#include <memory>
#include <optional>

#include <c10/cuda/CUDAStream.h>

#include "worker/comm/nccl/nccl_group.h"
#include "worker/device/step_queue.h"

namespace muster {

// A device's streams beside the default one. They last as long as the worker, since LibTorch caches
// memory for each stream that it sees.
struct SideStreams {
  c10::cuda::CUDAStream communication;
  // Unset if CUDA graphs are off.
  std::optional<c10::cuda::CUDAStream> capture;
};

// `calls` may be null if the queue makes no sums.
std::unique_ptr<StepQueue> MakeCudaStepQueue(const SideStreams& streams, QueuedCalls* calls);

}  // namespace muster
