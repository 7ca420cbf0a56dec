#pragma once

#include <memory>

#include <c10/cuda/CUDAStream.h>

#include "worker/comm/nccl/nccl_group.h"
#include "worker/device/comm_queue.h"

namespace muster {

// Launches the calls on `stream`, from the device's own thread. A second thread would let the
// first allocate memory in the middle of a launch, which can deadlock a worker's GPUs.
std::unique_ptr<CommQueue> MakeCudaCommQueue(c10::cuda::CUDAStream stream, QueuedCalls* calls);

}  // namespace muster
