#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <limits>

#include <absl/log/absl_check.h>
#include <c10/core/AutogradState.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "common/base/status.h"
#include "worker/base/warnings.h"
#include "worker/comm/nccl/nccl_group.h"
#include "worker/device/backend.h"
#include "worker/device/cuda/cuda_comm_queue.h"
#include "worker/device/cuda/cuda_step_queue.h"
#include "worker/kernels/cuda/cuda_kernels.h"

namespace muster {
namespace {

constexpr int64_t kBucketFloats = 8 << 20;
// NCCL's buffers and the libraries' workspaces get this, or the share below of a small GPU.
constexpr size_t kReservedBytes = 1 << 30;
constexpr size_t kReservedShare = 32;
// Closing takes less than a second, unless NCCL is stuck for good.
constexpr std::chrono::seconds kClosingTime(10);

// Not from LibTorch's pool, which hands each of its streams out again and again.
c10::cuda::CUDAStream NewStream(c10::DeviceIndex gpu) {
  const c10::cuda::CUDAGuard on_gpu(gpu);
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return c10::cuda::getStreamFromExternal(stream, gpu);
}

// The Backend for NVIDIA GPUs, whose groups use NCCL.
class CudaBackend final : public Backend {
 public:
  CudaBackend(const std::vector<int>& gpus, bool cuda_graphs) : gpus_(gpus) {
    for (const int gpu : gpus) {
      const auto index = static_cast<c10::DeviceIndex>(gpu);
      devices_.emplace_back(at::kCUDA, index);
      streams_.push_back({c10::cuda::getStreamFromPool(/*isHighPriority=*/true, index)});
      if (cuda_graphs) streams_.back().capture = NewStream(index);
    }
  }

  const std::vector<at::Device>& devices() const override { return devices_; }
  bool shares_memory() const override { return false; }

  int64_t memory_bytes() const override {
    size_t least = std::numeric_limits<int64_t>::max();
    for (const at::Device device : devices_) {
      const c10::cuda::CUDAGuard on_gpu(device.index());
      size_t free = 0;
      size_t total = 0;
      C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
      least = std::min(least, free - std::min({free, kReservedBytes, total / kReservedShare}));
    }
    return static_cast<int64_t>(least);
  }

  void ReleaseMemory() const override {
    if (group_closed_.valid()) std::exchange(group_closed_, {}).wait_for(kClosingTime);
    c10::cuda::CUDACachingAllocator::emptyCache();
  }

  int64_t bucket_floats() const override { return kBucketFloats; }

  void AwaitDevices() const override {
    OnEachGpu([](int /*gpu*/, cudaError_t /*entered*/) { cudaDeviceSynchronize(); });
  }

  std::optional<DeviceFault> FindFault() const override {
    std::optional<DeviceFault> fault;
    OnEachGpu([&](int gpu, cudaError_t entered) {
      // An error that ruins a context is returned by every later call, and any other just once.
      const cudaError_t error = entered != cudaSuccess ? entered : cudaStreamQuery(nullptr);
      // The model's fault explains whatever it has led to on the other GPUs.
      if (error == cudaSuccess || error == cudaErrorNotReady || (fault && fault->caused_by_model))
        return;
      fault = {absl::StrCat("cuda:", gpu, ": ", cudaGetErrorString(error)),
               error == cudaErrorAssert};
    });
    return fault;
  }

  void EnterDevice(int index) const override {
    c10::cuda::set_device(devices_[index].index(), /*force=*/true);
    // Otherwise each layer's backward pass is handed to a thread of autograd's, and waited for.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    LogEachWarningOnce();
  }

  std::function<absl::Status()> AfterQueuedWork(std::function<absl::Status()> work) const override {
    const c10::cuda::CUDAStream own = c10::cuda::getCurrentCUDAStream();
    const auto queued = std::make_shared<c10::Event>(at::kCUDA);
    queued->record(own);
    const auto index = std::ranges::find(devices_, own.device()) - devices_.begin();
    return [queued, beside = streams_.at(index).communication, work = std::move(work)] {
      c10::cuda::setCurrentCUDAStream(beside);
      queued->block(beside);
      absl::Status status = work();
      // So that the device's own stream may use the results as soon as this returns.
      beside.synchronize();
      return status;
    };
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(const GroupPlan& plan) const override {
    if (plan.is_second) return ConnectNcclGroup(plan, gpus_, group_open_.lock());
    // NCCL cannot use what LibTorch has cached, and nothing reuses the memory of old CUDA graphs.
    // Besides, an old group frees memory as it closes, which would wait for the new one's kernels.
    ReleaseMemory();
    const auto open = std::make_shared<std::promise<void>>();
    group_closed_ = open->get_future();
    group_open_ = open;
    return ConnectNcclGroup(plan, gpus_, open);
  }

  std::unique_ptr<StepQueue> MakeStepQueue(int index, Collective* collective) const override {
    return MakeCudaStepQueue(streams_[index], dynamic_cast<QueuedCalls*>(collective));
  }

  std::unique_ptr<CommQueue> MakeCommQueue(int index, Collective& collective) const override {
    return MakeCudaCommQueue(streams_[index].communication,
                             &dynamic_cast<QueuedCalls&>(collective));
  }

  void Update(const kernels::UpdateCoefficients& coefficients,
              const kernels::UpdateBuffers& buffers,
              std::span<const float* const> gradients) const override {
    ABSL_CHECK_EQ(gradients.size(), 1U) << "NCCL leaves no additions to do";
    C10_CUDA_CHECK(kernels::CudaFusedUpdate(coefficients, buffers, gradients[0],
                                            c10::cuda::getCurrentCUDAStream()));
  }

  void Blend(const kernels::Blend& blend, int64_t size) const override {
    C10_CUDA_CHECK(kernels::CudaFusedBlend(blend, size, c10::cuda::getCurrentCUDAStream()));
  }

  double SumOfSquares(std::span<const at::Tensor> parts) const override {
    ABSL_CHECK_EQ(parts.size(), 1U) << "NCCL leaves no additions to do";
    const auto norm = parts[0].norm().item<double>();
    return norm * norm;
  }

  void FlagNonFinite(const float* values, int64_t size, float* flag) const override {
    C10_CUDA_CHECK(
        kernels::CudaFlagNonFinite(values, size, flag, c10::cuda::getCurrentCUDAStream()));
  }

 private:
  // With the runtime's own calls, since LibTorch's throw in a ruined context.
  void OnEachGpu(absl::FunctionRef<void(int gpu, cudaError_t entered)> work) const {
    int current = gpus_.front();
    cudaGetDevice(&current);
    for (const int gpu : gpus_) work(gpu, cudaSetDevice(gpu));
    cudaSetDevice(current);
    // No error may be left behind for LibTorch to find.
    cudaGetLastError();
  }

  std::vector<int> gpus_;
  std::vector<at::Device> devices_;
  std::vector<SideStreams> streams_;
  // Ready once the latest group's communicators are closed.
  mutable std::future<void> group_closed_;
  mutable std::weak_ptr<void> group_open_;
};

// CUDA's own words for a missing driver are that it is too old.
std::string Explain(cudaError_t error) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    return "no NVIDIA driver was found; install one, or use --devices cpu";
  }
  return absl::StrCat(cudaGetErrorString(error), "; found ", CountGpus(), " GPUs");
}

}  // namespace

int CountGpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const std::vector<int>& gpus,
                                                         bool cuda_graphs) {
  for (const int gpu : gpus) {
    cudaDeviceProp properties{};
    if (const cudaError_t error = cudaGetDeviceProperties(&properties, gpu); error != cudaSuccess) {
      return Refused("cuda:", gpu, ": ", Explain(error));
    }
  }
  return std::make_unique<CudaBackend>(gpus, cuda_graphs);
}

}  // namespace muster
