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

class CudaBackend final : public Backend {
 public:
  CudaBackend(const std::vector<int>& gpus, int64_t memory_bytes)
      : gpus_(gpus), memory_bytes_(memory_bytes) {
    for (const int gpu : gpus) devices_.emplace_back(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
  }

  const std::vector<at::Device>& devices() const override { return devices_; }
  bool shares_memory() const override { return false; }
  int64_t memory_bytes() const override { return memory_bytes_; }

  void EnterDevice(int index) const override {
    c10::cuda::set_device(devices_[index].index(), /*force=*/true);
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
