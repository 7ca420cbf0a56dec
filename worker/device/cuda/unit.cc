// The GPU backend as one unit, so that LibTorch's headers are read once.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "worker/comm/nccl/nccl_communicator.cc"
#include "worker/comm/nccl/nccl_group.cc"
#include "worker/device/cuda/cuda_backend.cc"
#include "worker/device/cuda/cuda_comm_queue.cc"
#include "worker/device/cuda/cuda_graph.cc"
#include "worker/device/cuda/cuda_step_queue.cc"
// NOLINTEND(bugprone-suspicious-include)
