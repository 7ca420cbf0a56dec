#include "worker/kernels/cuda_kernels.h"

#include <cstdlib>
#include <deque>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include <absl/log/absl_check.h>
#include <gtest/gtest.h>

#include "worker/kernels/merge_suite.h"
#include "worker/kernels/update_suite.h"

namespace muster::kernels {
namespace {

using Limits = std::numeric_limits<float>;

void Check(cudaError_t error) { ABSL_CHECK_EQ(error, cudaSuccess) << cudaGetErrorString(error); }

// Starts as zeros. Every method waits for the device, so the kernels' stream needs no events.
class DeviceFloats {
 public:
  explicit DeviceFloats(int64_t size) {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, size * sizeof(float)));
    Check(cudaMemset(memory, 0, size * sizeof(float)));
    Check(cudaDeviceSynchronize());
    data_ = static_cast<float*>(memory);
  }
  DeviceFloats(const DeviceFloats&) = delete;
  DeviceFloats& operator=(const DeviceFloats&) = delete;
  ~DeviceFloats() { cudaFree(data_); }

  [[nodiscard]] float* data() const { return data_; }

  void Write(int64_t index, std::span<const float> values) const {
    Copy(data_ + index, values.data(), values.size_bytes());
  }
  void Read(int64_t index, std::span<float> values) const {
    Copy(values.data(), data_ + index, values.size_bytes());
  }
  void Set(int64_t index, float value) const { Write(index, {&value, 1}); }
  [[nodiscard]] float Get(int64_t index) const {
    float value = 0;
    Read(index, {&value, 1});
    return value;
  }

 private:
  static void Copy(float* to, const float* from, size_t bytes) {
    Check(cudaDeviceSynchronize());
    Check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    Check(cudaDeviceSynchronize());
  }

  float* data_ = nullptr;
};

// A buffer on the device, with its guards and misalignment, that is copied back at the end.
class Mirror {
 public:
  explicit Mirror(GuardedBuffer& host) : host_(host), device_(std::ssize(host.storage())) {
    device_.Write(0, host.storage());
  }
  ~Mirror() { device_.Read(0, host_.storage()); }

  [[nodiscard]] float* data() const {
    return device_.data() + (host_.data() - host_.storage().data());
  }

 private:
  GuardedBuffer& host_;
  DeviceFloats device_;
};

void Mirrored(std::span<GuardedBuffer> buffers, const Launch& launch) {
  std::deque<Mirror> mirrors;
  std::vector<float*> pointers;
  for (GuardedBuffer& buffer : buffers) pointers.push_back(mirrors.emplace_back(buffer).data());
  launch(pointers);
}

class CudaKernels : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0) {
      const char* required = std::getenv("MUSTER_REQUIRE_GPU");
      ASSERT_FALSE(required != nullptr && std::string_view(required) == "1")
          << "MUSTER_REQUIRE_GPU=1, but there is no GPU: " << cudaGetErrorString(error);
      GTEST_SKIP() << "no GPU: " << cudaGetErrorString(error);
    }
    Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }

  void TearDown() override {
    if (stream != nullptr) Check(cudaStreamDestroy(stream));
  }

  [[nodiscard]] UpdateKernel OnGpu() const {
    return [this](const UpdateCoefficients& coefficients, UpdateState& state,
                  GuardedBuffer& host_gradient) {
      const Mirror parameters(state.parameters);
      const Mirror first(state.first_moment);
      const Mirror second(state.second_moment);
      const Mirror gradient(host_gradient);
      const UpdateBuffers buffers = {.parameters = parameters.data(),
                                     .first_moment = first.data(),
                                     .second_moment = second.data(),
                                     .size = host_gradient.size()};
      Check(CudaFusedUpdate(coefficients, BuffersFor(coefficients.form, buffers), gradient.data(),
                            stream));
    };
  }

  float FlagAfter(const float* values, int64_t size, float before = 0) const {
    const DeviceFloats flag(1);
    flag.Set(0, before);
    Check(CudaFlagNonFinite(values, size, flag.data(), stream));
    return flag.Get(0);
  }

  cudaStream_t stream = nullptr;
};

TEST_F(CudaKernels, UpdateMatchesTheReference) { ExpectMatchesReference(OnGpu()); }

TEST_F(CudaKernels, UpdateHasTheBitsOfTheCpuAtAnyPlace) { ExpectSameBits(OnGpu(), UpdateOnCpu); }

TEST_F(CudaKernels, BlendsInPlace) {
  ExpectBlendsRightly(Mirrored, [&](const Blend& blend, int64_t size) {
    Check(CudaFusedBlend(blend, size, stream));
  });
}

TEST_F(CudaKernels, PullsTowardsTheAnchor) {
  ExpectPullsAfterMomentum(Mirrored,
                           [&](const auto& coefficients, const auto& buffers, auto gradient) {
                             Check(CudaFusedUpdate(coefficients, buffers, gradient, stream));
                           });
}

TEST_F(CudaKernels, UpdateRefusesMissingMoments) {
  const DeviceFloats floats(2);
  EXPECT_EQ(CudaFusedUpdate(CoefficientsFor({}, 1, 1), {.parameters = floats.data(), .size = 1},
                            floats.data() + 1, stream),
            cudaErrorInvalidValue);
}

TEST_F(CudaKernels, FlagsOneBadValueAnywhereButNoneOutside) {
  for (const int64_t size : kAwkwardSizes) {
    for (const int offset : {0, 1, 2, 3}) {
      const DeviceFloats floats(size + 8);
      floats.Write(0, std::vector(size + 8, Limits::infinity()));
      if (size > 0) floats.Write(offset, std::vector(size, Limits::max()));
      ASSERT_EQ(FlagAfter(floats.data() + offset, size), 0);
      ASSERT_EQ(FlagAfter(floats.data() + offset, size, 7), 7);
      for (int64_t i = 0; i < size; ++i) {
        floats.Set(offset + i, i % 3 == 0 ? Limits::quiet_NaN() : -Limits::infinity());
        ASSERT_EQ(FlagAfter(floats.data() + offset, size), 1) << i << " of " << size;
        floats.Set(offset + i, 1);
      }
    }
  }
}

TEST_F(CudaKernels, ReachesPastTwoToThe31Elements) {
  constexpr int64_t kBoundary = int64_t{1} << 31;
  constexpr int64_t kSize = kBoundary + 1027;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  Check(cudaMemGetInfo(&free_bytes, &total_bytes));
  if (free_bytes < (size_t{17} << 30)) GTEST_SKIP() << "needs 17 GiB of free GPU memory";

  const DeviceFloats parameters(kSize + 1);
  const DeviceFloats gradient(kSize + 2);
  const auto coefficients = CoefficientsFor({.rule = UpdateRule::kSgd, .learning_rate = 0.5}, 1, 1);
  const std::vector<int64_t> probes = {0, kBoundary - 1, kBoundary + 4, kSize - 1};
  // A gradient that is misaligned against the parameters takes the narrow path.
  for (const int shift : {0, 1}) {
    for (const int64_t i : probes) {
      parameters.Set(i, 3);
      gradient.Set(i + shift, 2);
    }
    gradient.Set(kSize + shift, 2);
    Check(CudaFusedUpdate(coefficients, {.parameters = parameters.data(), .size = kSize},
                          gradient.data() + shift, stream));
    for (const int64_t i : probes) EXPECT_EQ(parameters.Get(i), 2) << i;
    EXPECT_EQ(parameters.Get(kSize), 0);
  }

  EXPECT_EQ(FlagAfter(parameters.data(), kSize), 0);
  for (const int64_t i : probes) {
    parameters.Set(i, Limits::infinity());
    EXPECT_EQ(FlagAfter(parameters.data(), kSize), 1) << i;
    parameters.Set(i, 0);
  }
}

}  // namespace
}  // namespace muster::kernels
