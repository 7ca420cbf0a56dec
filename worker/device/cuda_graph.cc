// Not at::cuda::CUDAGraph: after a failed capture, that leaves the allocator and the random
// generator in capture mode, and any model may make a capture fail.
#include "worker/device/cuda_graph.h"

#include <cuda_runtime_api.h>

#include <memory>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "common/status.h"
#include "worker/device/catch_errors.h"

namespace muster {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

absl::Status FromCuda(cudaError_t result) {
  if (result == cudaSuccess) return absl::OkStatus();
  // It must not be left behind for LibTorch to find.
  std::ignore = cudaGetLastError();
  return absl::InternalError(cudaGetErrorString(result));
}

class CudaGraph {
 public:
  explicit CudaGraph(c10::cuda::CUDAStream stream) : stream_(stream) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
    allocator::releasePool(stream_.device_index(), pool_);
  }

  // Exactly once.
  absl::Status Capture(absl::FunctionRef<void()> work) {
    allocator::beginAllocateToPool(stream_.device_index(), pool_,
                                   [own = stream_.stream()](cudaStream_t of) { return of == own; });
    const absl::Status captured = CaptureLaunches(work);
    allocator::endAllocateToPool(stream_.device_index(), pool_);
    MUSTER_RETURN_IF_ERROR(captured);
    return FromCuda(cudaGraphInstantiate(&executable_, graph_));
  }

  void Replay() const {
    C10_CUDA_CHECK(cudaGraphLaunch(executable_, c10::cuda::getCurrentCUDAStream()));
  }

 private:
  absl::Status CaptureLaunches(absl::FunctionRef<void()> work) {
    const c10::cuda::CUDAStreamGuard on_stream(stream_);
    // Other threads go on with their own devices, with checkpoints and with NCCL.
    MUSTER_RETURN_IF_ERROR(
        FromCuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal)));
    absl::Status status = CatchErrors([&] {
      work();
      return absl::OkStatus();
    });
    status.Update(FromCuda(cudaStreamEndCapture(stream_, &graph_)));
    return status;
  }

  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

absl::StatusOr<std::function<void()>> CaptureCudaGraph(c10::cuda::CUDAStream stream,
                                                       absl::FunctionRef<void()> work) {
  const auto graph = std::make_shared<CudaGraph>(stream);
  MUSTER_RETURN_IF_ERROR(graph->Capture(work));
  return std::function<void()>([graph] { graph->Replay(); });
}

}  // namespace muster
