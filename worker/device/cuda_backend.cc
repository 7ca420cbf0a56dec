#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>

#include <absl/log/absl_check.h>
#include <c10/core/AutogradState.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "worker/collective/nccl_group.h"
#include "worker/device/backend.h"
#include "worker/device/cuda_step_queue.h"
#include "worker/kernels/cuda_kernels.h"

namespace muster {
namespace {

constexpr int64_t kBucketFloats = 8 << 20;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const std::vector<int>& gpus, int64_t memory_bytes, bool cuda_graphs)
      : gpus_(gpus), memory_bytes_(memory_bytes) {
    for (const int gpu : gpus) {
      const auto index = static_cast<c10::DeviceIndex>(gpu);
      devices_.emplace_back(at::kCUDA, index);
      streams_.push_back({c10::cuda::getStreamFromPool(/*isHighPriority=*/true, index)});
      if (cuda_graphs)
        streams_.back().capture = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index);
    }
  }

  const std::vector<at::Device>& devices() const override { return devices_; }
  bool shares_memory() const override { return false; }
  int64_t memory_bytes() const override { return memory_bytes_; }
  int64_t bucket_floats() const override { return kBucketFloats; }

  void EnterDevice(int index) const override {
    c10::cuda::set_device(devices_[index].index(), /*force=*/true);
    // Otherwise each layer's backward pass is handed to a thread of autograd's, and waited for.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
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
    // NCCL cannot use what LibTorch has cached, and nothing reuses the memory of old CUDA graphs.
    c10::cuda::CUDACachingAllocator::emptyCache();
    return ConnectNcclGroup(plan, gpus_);
  }

  std::unique_ptr<StepQueue> MakeStepQueue(int index, Collective* collective) const override {
    QueuedSums* sums = collective == nullptr ? nullptr : &dynamic_cast<QueuedSums&>(*collective);
    return MakeCudaStepQueue(streams_[index], sums);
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
  std::vector<int> gpus_;
  std::vector<at::Device> devices_;
  std::vector<SideStreams> streams_;
  int64_t memory_bytes_;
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
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  for (const int gpu : gpus) {
    cudaDeviceProp properties{};
    if (const cudaError_t error = cudaGetDeviceProperties(&properties, gpu); error != cudaSuccess) {
      return Refused("cuda:", gpu, ": ", Explain(error));
    }
    memory_bytes = std::min(memory_bytes, static_cast<int64_t>(properties.totalGlobalMem));
  }
  return std::make_unique<CudaBackend>(gpus, memory_bytes, cuda_graphs);
}

}  // namespace muster
