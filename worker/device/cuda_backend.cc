#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>

#include <absl/log/absl_check.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "common/status.h"
#include "worker/collective/nccl_group.h"
#include "worker/device/backend.h"
#include "worker/kernels/cuda_kernels.h"

namespace muster {
namespace {

constexpr int64_t kBucketFloats = 8 << 20;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const std::vector<int>& gpus, int64_t memory_bytes)
      : gpus_(gpus), memory_bytes_(memory_bytes) {
    for (const int gpu : gpus) devices_.emplace_back(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
  }

  const std::vector<at::Device>& devices() const override { return devices_; }
  bool shares_memory() const override { return false; }
  int64_t memory_bytes() const override { return memory_bytes_; }
  int64_t bucket_floats() const override { return kBucketFloats; }

  void EnterDevice(int index) const override {
    c10::cuda::set_device(devices_[index].index(), /*force=*/true);
  }

  std::function<absl::Status()> AfterQueuedWork(std::function<absl::Status()> work) const override {
    cudaEvent_t created = nullptr;
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
    const std::shared_ptr<CUevent_st> queued(created, cudaEventDestroy);
    C10_CUDA_CHECK(cudaEventRecord(created, c10::cuda::getCurrentCUDAStream()));
    return [queued, work = std::move(work)] {
      thread_local const c10::cuda::CUDAStream kOwnStream =
          c10::cuda::getStreamFromPool(/*isHighPriority=*/true);
      c10::cuda::setCurrentCUDAStream(kOwnStream);
      C10_CUDA_CHECK(cudaStreamWaitEvent(kOwnStream, queued.get()));
      absl::Status status = work();
      // So that the device's own stream may use the results as soon as this returns.
      if (status.ok()) kOwnStream.synchronize();
      return status;
    };
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(const GroupPlan& plan) const override {
    return ConnectNcclGroup(plan, gpus_);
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

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const std::vector<int>& gpus) {
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  for (const int gpu : gpus) {
    cudaDeviceProp properties{};
    if (const cudaError_t error = cudaGetDeviceProperties(&properties, gpu); error != cudaSuccess) {
      return Refused("cuda:", gpu, ": ", Explain(error));
    }
    memory_bytes = std::min(memory_bytes, static_cast<int64_t>(properties.totalGlobalMem));
  }
  return std::make_unique<CudaBackend>(gpus, memory_bytes);
}

}  // namespace muster
