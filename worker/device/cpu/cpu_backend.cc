#include <atomic>

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "common/machine/limits.h"
#include "worker/comm/gloo/cpu_group.h"
#include "worker/device/backend.h"
#include "worker/kernels/cpu_kernels.h"

namespace muster {
namespace {

// Less than this is not worth another thread.
constexpr int64_t kElementsPerTask = 1 << 15;
constexpr int64_t kBucketFloats = 1 << 18;

// The Backend for CPU devices, which share the host's memory.
class CpuBackend final : public Backend {
 public:
  CpuBackend(int devices, int threads) : devices_(devices, at::kCPU), threads_(threads) {
    at::set_num_threads(threads_);
  }

  const std::vector<at::Device>& devices() const override { return devices_; }
  bool shares_memory() const override { return true; }
  int64_t memory_bytes() const override { return AvailableMemory(); }
  int64_t bucket_floats() const override { return kBucketFloats; }

  void EnterDevice(int /*index*/) const override {
    at::init_num_threads();
    // The moments of unused weights decay into denormals, which are many times slower.
    at::Context::setFlushDenormal(true);
  }

  std::function<absl::Status()> AfterQueuedWork(std::function<absl::Status()> work) const override {
    return work;
  }

  absl::StatusOr<std::unique_ptr<Group>> Connect(const GroupPlan& plan) const override {
    return ConnectCpuGroup(plan);
  }

  void Update(const kernels::UpdateCoefficients& coefficients,
              const kernels::UpdateBuffers& buffers,
              std::span<const float* const> gradients) const override {
    at::parallel_for(0, buffers.size, kElementsPerTask, [&](int64_t begin, int64_t end) {
      // On every thread, or the workers' copies of a weight could come to differ.
      if (threads_ > 1) at::Context::setFlushDenormal(true);
      std::vector<const float*> shifted(gradients.begin(), gradients.end());
      for (const float*& gradient : shifted) gradient += begin;
      kernels::FusedUpdate(coefficients, SliceBuffers(buffers, begin, end - begin), shifted);
    });
  }

  void Blend(const kernels::Blend& blend, int64_t size) const override {
    at::parallel_for(0, size, kElementsPerTask, [&](int64_t begin, int64_t end) {
      if (threads_ > 1) at::Context::setFlushDenormal(true);
      kernels::FusedBlend(blend, begin, end);
    });
  }

  double SumOfSquares(std::span<const at::Tensor> parts) const override {
    const auto of_range = [&](int64_t begin, int64_t end, double /*zero*/) {
      std::vector<const float*> addends;
      for (const at::Tensor& part : parts) addends.push_back(part.const_data_ptr<float>() + begin);
      return kernels::SumOfSquares(addends, end - begin);
    };
    return at::parallel_reduce(0, parts[0].numel(), kElementsPerTask, 0.0, of_range, std::plus());
  }

  void FlagNonFinite(const float* values, int64_t size, float* flag) const override {
    std::atomic<bool> finite = true;
    at::parallel_for(0, size, kElementsPerTask, [&](int64_t begin, int64_t end) {
      if (!kernels::AllFinite(values + begin, end - begin)) finite = false;
    });
    if (!finite) *flag = 1;
  }

 private:
  std::vector<at::Device> devices_;
  int threads_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int devices, int threads_per_device) {
  return std::make_unique<CpuBackend>(devices, threads_per_device);
}

}  // namespace muster
