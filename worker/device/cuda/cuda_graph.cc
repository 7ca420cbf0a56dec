// Not at::cuda::CUDAGraph: after a failed capture, that leaves the allocator and the random
// generator in capture mode, and any model may make a capture fail.
#include "worker/device/cuda/cuda_graph.h"

#include <cuda_runtime_api.h>

#include <memory>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

#include "common/base/status.h"
#include "worker/base/catch_errors.h"

namespace muster {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

absl::Status FromCuda(cudaError_t result) {
  if (result == cudaSuccess) return absl::OkStatus();
  // It must not be left behind for LibTorch to find.
  std::ignore = cudaGetLastError();
  return absl::InternalError(cudaGetErrorString(result));
}

// Graphs that share one pool of memory, so that a later one can read what an earlier one wrote.
class CudaGraphs {
 public:
  explicit CudaGraphs(c10::cuda::CUDAStream stream) : stream_(stream) {}
  CudaGraphs(const CudaGraphs&) = delete;
  CudaGraphs& operator=(const CudaGraphs&) = delete;
  ~CudaGraphs() {
    for (cudaGraphExec_t executable : executables_) cudaGraphExecDestroy(executable);
    allocator::releasePool(stream_.device_index(), pool_);
  }

  // Exactly once.
  absl::Status Capture(StepQueue::Recordable work) {
    allocator::beginAllocateToPool(stream_.device_index(), pool_,
                                   [own = stream_.stream()](cudaStream_t of) { return of == own; });
    absl::Status status = CatchErrors([&] {
      const c10::cuda::CUDAStreamGuard on_stream(stream_);
      BeginPart();
      work([&] {
        const absl::Status ended = EndPart();
        TORCH_CHECK(ended.ok(), ended.message());
        BeginPart();
      });
      return absl::OkStatus();
    });
    if (capturing_) status.Update(EndPart());
    allocator::endAllocateToPool(stream_.device_index(), pool_);
    return status;
  }

  size_t parts() const { return executables_.size(); }
  void Replay(size_t part) const {
    C10_CUDA_CHECK(cudaGraphLaunch(executables_[part], c10::cuda::getCurrentCUDAStream()));
  }

 private:
  void BeginPart() {
    // Other threads go on with their own devices, with checkpoints and with NCCL.
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    capturing_ = true;
  }

  absl::Status EndPart() {
    capturing_ = false;
    cudaGraph_t graph = nullptr;
    MUSTER_RETURN_IF_ERROR(FromCuda(cudaStreamEndCapture(stream_, &graph)));
    cudaGraphExec_t executable = nullptr;
    const absl::Status status = FromCuda(cudaGraphInstantiate(&executable, graph));
    if (status.ok()) executables_.push_back(executable);
    cudaGraphDestroy(graph);
    return status;
  }

  c10::cuda::CUDAStream stream_;
  c10::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  bool capturing_ = false;
  std::vector<cudaGraphExec_t> executables_;
};

}  // namespace

absl::StatusOr<StepQueue::Replays> CaptureCudaGraphs(c10::cuda::CUDAStream stream,
                                                     StepQueue::Recordable work) {
  const auto graphs = std::make_shared<CudaGraphs>(stream);
  MUSTER_RETURN_IF_ERROR(graphs->Capture(work));
  StepQueue::Replays replays;
  for (size_t part = 0; part < graphs->parts(); ++part) {
    replays.emplace_back([graphs, part] { graphs->Replay(part); });
  }
  return replays;
}

}  // namespace muster
