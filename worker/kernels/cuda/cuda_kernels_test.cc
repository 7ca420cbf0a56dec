#include "worker/kernels/cuda/cuda_kernels.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/log/absl_check.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "worker/kernels/testing/merge_suite.h"
#include "worker/kernels/testing/update_suite.h"

namespace muster::kernels {
namespace {

using testing::Each;
using testing::ElementsAre;
using Limits = std::numeric_limits<float>;

void Check(cudaError_t error) { ABSL_CHECK_EQ(error, cudaSuccess) << cudaGetErrorString(error); }

enum class Start : uint8_t { kZeros, kUnwritten };

// Every method waits for the device, so the kernels' stream needs no events.
template <typename Item>
class OnDevice {
 public:
  explicit OnDevice(int64_t size, Start start = Start::kZeros) : size_(size) {
    Check(cudaMalloc(&data_, size * sizeof(Item)));
    if (start == Start::kZeros) Check(cudaMemset(data_, 0, size * sizeof(Item)));
    Check(cudaDeviceSynchronize());
  }
  explicit OnDevice(const std::vector<Item>& items) : OnDevice(std::ssize(items)) {
    Write(0, items);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { cudaFree(data_); }

  [[nodiscard]] Item* data() const { return data_; }

  void Write(int64_t index, std::span<const Item> items) const {
    Copy(data_ + index, items.data(), items.size_bytes());
  }
  void Read(int64_t index, std::span<Item> items) const {
    Copy(items.data(), data_ + index, items.size_bytes());
  }
  void Set(int64_t index, Item item) const { Write(index, {&item, 1}); }
  [[nodiscard]] Item Get(int64_t index) const {
    Item item{};
    Read(index, {&item, 1});
    return item;
  }
  [[nodiscard]] std::vector<Item> From(int64_t index) const {
    std::vector<Item> items(size_ - index);
    Read(index, items);
    return items;
  }

 private:
  static void Copy(Item* to, const Item* from, size_t bytes) {
    Check(cudaDeviceSynchronize());
    Check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    Check(cudaDeviceSynchronize());
  }

  int64_t size_;
  Item* data_ = nullptr;
};

using DeviceFloats = OnDevice<float>;

// Host memory that kernels can reach.
template <typename Item>
auto Pinned(Item value) {
  Item* item = nullptr;
  Check(cudaMallocHost(&item, sizeof(Item)));
  *item = value;
  return std::unique_ptr<Item, decltype(&cudaFreeHost)>(item, cudaFreeHost);
}

// To the nearest, and from a tie to the even one.
uint16_t ToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Of a summed trailer. The defaults are those of an ordinary step.
struct Step {
  float count = 4;
  float loss = 10;
  float stop = 0;
  float save = 0;
  float non_finite = 0;
  // Unset if the job does not clip.
  std::optional<double> squares;
  double clip_norm = 0;
  // The right one is kProof.
  std::optional<int64_t> proof;
};
constexpr int64_t kProof = (int64_t{1} << 50) + 3;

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

  [[nodiscard]] UpdateKernel OnGpu(const StepDecision* decision = nullptr,
                                   uint16_t* bfloat16 = nullptr) const {
    return [=, this](const UpdateCoefficients& coefficients, UpdateState& state,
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
                            stream, decision, bfloat16));
    };
  }

  float FlagAfter(const float* values, int64_t size, float before = 0) const {
    const DeviceFloats flag(1);
    flag.Set(0, before);
    Check(CudaFlagNonFinite(values, size, flag.data(), stream));
    return flag.Get(0);
  }

  std::vector<double> SquareSums(const float* values, int64_t size) const {
    const OnDevice<double> sums(std::vector<double>(kSquareSums, Limits::quiet_NaN()));
    Check(CudaSumOfSquares(values, size, sums.data(), stream));
    return sums.From(0);
  }

  double SumOfSquares(const float* values, int64_t size) const {
    const std::vector<double> sums = SquareSums(values, size);
    return std::reduce(sums.begin(), sums.end());
  }

  StepDecision DecideStep(const Step& step, const StepDecision& previous = {}) const {
    std::vector<float> slots(kTrailerSlots);
    slots[kCount] = step.count;
    slots[kLoss] = step.loss;
    slots[kStop] = step.stop;
    slots[kSave] = step.save;
    slots[kNonFinite] = step.non_finite;
    const DeviceFloats trailer(slots);
    // Unequal shares that add up exactly, so that each must be read once.
    std::vector<double> shares(kSquareSums);
    for (int i = 0; i < kSquareSums; ++i) {
      shares[i] = step.squares.value_or(0) * (2 * i + 1) / kSquareSums / kSquareSums;
    }
    const OnDevice<double> square_sums(shares);
    const OnDevice<int64_t> proof(std::vector{step.proof.value_or(0)});
    const OnDevice<StepDecision> decision(std::vector{previous});
    const auto report = Pinned(StepDecision{.loss = -1});
    Check(CudaDecideStep({.trailer = trailer.data(),
                          .square_sums = step.squares ? square_sums.data() : nullptr,
                          .clip_norm = step.clip_norm,
                          .proof = step.proof ? proof.data() : nullptr,
                          .expected_proof = kProof},
                         decision.data(), report.get(), stream));
    const auto fields = [](const StepDecision& it) {
      const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
      return std::tuple(it.held, it.halts, it.broken, it.stop, it.save, bits(it.scale),
                        bits(it.loss), bits(it.norm));
    };
    const StepDecision kept = decision.Get(0);
    EXPECT_EQ(fields(kept), fields(*report));
    return kept;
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

TEST_F(CudaKernels, UpdateTakesItsScaleFromTheDecision) {
  const OnDevice<StepDecision> decision(1);
  ExpectSameBits(
      [&](UpdateCoefficients coefficients, UpdateState& state, GuardedBuffer& gradient) {
        // A step that asks for a stop or a checkpoint still counts.
        decision.Set(0, {.halts = true, .scale = std::exchange(coefficients.gradient_scale, 99)});
        OnGpu(decision.data())(coefficients, state, gradient);
      },
      UpdateOnCpu);
}

TEST_F(CudaKernels, HeldUpdateChangesNothing) {
  constexpr int64_t kSize = kAwkwardSizes.back();
  const OnDevice<StepDecision> held(std::vector{StepDecision{.held = true, .scale = 1}});
  const std::vector<uint16_t> before(kSize + 1, 7);
  const OnDevice<uint16_t> bfloat16(before);
  for (const UpdateCase& test : UpdateCases()) {
    SCOPED_TRACE(test.name);
    UpdateState state =
        RunUpdates(OnGpu(held.data(), bfloat16.data() + 1), test, kSize, {1, 1, 1, 1});
    const UpdateState untouched = RunUpdates([](auto&&...) {}, test, kSize, {});
    EXPECT_EQ(state.parameters.values(), untouched.parameters.values());
    EXPECT_EQ(state.first_moment.values(), untouched.first_moment.values());
    EXPECT_EQ(state.second_moment.values(), untouched.second_moment.values());
    EXPECT_EQ(bfloat16.From(0), before);
  }
}

TEST_F(CudaKernels, UpdateWritesTheNewParametersAsBfloat16) {
  const UpdateCase test = {.settings = {.learning_rate = 0.1}};
  for (const int64_t size : kAwkwardSizes) {
    // Of the floats, and of the copy.
    for (const auto& [offset, shift] : {std::pair{0, 0}, {1, 1}, {3, 7}, {0, 1}, {0, 2}, {2, 0}}) {
      std::vector<uint16_t> expected(size + 16, 7);
      const OnDevice<uint16_t> bfloat16(expected);
      const UpdateState state = RunUpdates(OnGpu(nullptr, bfloat16.data() + shift), test, size,
                                           {offset, offset, offset, offset});
      const std::vector<float> on_cpu = RunUpdates(UpdateOnCpu, test, size, {}).parameters.values();
      ASSERT_EQ(state.parameters.values(), on_cpu);
      std::ranges::transform(on_cpu, expected.begin() + shift, ToBfloat16);
      ASSERT_EQ(bfloat16.From(0), expected) << size << " at " << offset << " and " << shift;
    }
  }
}

TEST_F(CudaKernels, Bfloat16TiesGoToTheEvenNumber) {
  const DeviceFloats parameters({0x1.01p0F, 0x1.03p0F, -0x1.010002p0F, Limits::max(), 0x1.01p0F});
  const DeviceFloats gradient(5);
  const OnDevice<uint16_t> bfloat16(5);
  Check(CudaFusedUpdate(CoefficientsFor({.rule = UpdateRule::kSgd}, 1, 1),
                        {.parameters = parameters.data(), .size = 5}, gradient.data(), stream,
                        nullptr, bfloat16.data()));
  EXPECT_THAT(bfloat16.From(0), ElementsAre(0x3F80, 0x3F82, 0xBF81, 0x7F80, 0x3F80));
}

TEST_F(CudaKernels, SumsEachSquareOnceAndNoneOutside) {
  std::vector<int64_t> sizes(kAwkwardSizes.begin(), kAwkwardSizes.end());
  // Several turns of the grid.
  sizes.push_back(5'500'007);
  for (const int64_t size : sizes) {
    for (const int offset : {0, 1, 2, 3}) {
      // Small whole numbers, whose sum is exact.
      std::vector<float> values(size + 8, Limits::infinity());
      double expected = 0;
      for (int64_t i = 0; i < size; ++i) {
        values[offset + i] = static_cast<float>(i % 7 - 9);
        expected += values[offset + i] * values[offset + i];
      }
      ASSERT_EQ(SumOfSquares(DeviceFloats(values).data() + offset, size), expected)
          << size << " at " << offset;
    }
  }
}

TEST_F(CudaKernels, SumOfSquaresIsAccurateAndAlwaysTheSame) {
  const std::vector<float> values = RandomFloats(3'000'001, 1);
  const double expected = std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(),
                                                [](double value) { return value * value; });
  const DeviceFloats floats(values);
  // Each four squares are added as floats, but those errors of 1e-7 mostly cancel.
  EXPECT_NEAR(SumOfSquares(floats.data(), std::ssize(values)) / expected, 1, 1e-8);
  const std::vector<double> first = SquareSums(floats.data(), std::ssize(values));
  for (int again = 0; again < 3; ++again) {
    EXPECT_EQ(SquareSums(DeviceFloats(values).data(), std::ssize(values)), first);
  }
}

TEST_F(CudaKernels, DecisionPassesAnOrdinaryStep) {
  for (const Step& step : {Step{}, Step{.proof = kProof}}) {
    const StepDecision decision = DecideStep(step);
    EXPECT_FALSE(decision.held || decision.halts || decision.broken || decision.stop ||
                 decision.save);
    EXPECT_EQ(decision.scale, 0.25);
    EXPECT_EQ(decision.loss, 2.5);
  }
}

TEST_F(CudaKernels, DecisionClipsTheMeanGradient) {
  const StepDecision clipped = DecideStep({.squares = 400, .clip_norm = 2});
  EXPECT_FALSE(clipped.held);
  EXPECT_EQ(clipped.norm, 5);
  EXPECT_DOUBLE_EQ(clipped.scale, 0.25 * 2 / 5.000001);
  EXPECT_EQ(DecideStep({.squares = 400, .clip_norm = 6}).scale, 0.25);
  EXPECT_EQ(DecideStep({.squares = 0, .clip_norm = 6}).scale, 0.25);
}

TEST_F(CudaKernels, DecisionHoldsAnOddStepAndHalts) {
  for (const Step& step : {Step{.non_finite = 2}, Step{.non_finite = Limits::quiet_NaN()},
                           Step{.count = 0}, Step{.squares = Limits::infinity(), .clip_norm = 1},
                           Step{.squares = Limits::quiet_NaN(), .clip_norm = 1},
                           Step{.proof = kProof + (1LL << 32)}}) {
    const StepDecision decision = DecideStep(step);
    EXPECT_TRUE(decision.held && decision.halts);
    EXPECT_EQ(decision.broken, step.proof.has_value());
  }
}

TEST_F(CudaKernels, DecisionAppliesAStopOrASaveAndHoldsAllThatFollows) {
  for (const Step& step : {Step{.stop = 3}, Step{.save = 1}}) {
    const StepDecision decision = DecideStep(step);
    EXPECT_FALSE(decision.held);
    EXPECT_EQ(decision.stop, step.stop > 0);
    EXPECT_EQ(decision.save, step.save > 0);
    EXPECT_TRUE(DecideStep({}, decision).held);
    EXPECT_TRUE(DecideStep({}, DecideStep({}, decision)).held);
  }
}

TEST_F(CudaKernels, OffersTheTokenUnlessAborted) {
  const auto aborted = Pinned(0);
  const OnDevice<int64_t> offer(1);
  Check(CudaOfferToken(kProof, aborted.get(), offer.data(), stream));
  EXPECT_EQ(offer.Get(0), kProof);
  *aborted = 1;
  Check(CudaOfferToken(kProof, aborted.get(), offer.data(), stream));
  EXPECT_EQ(offer.Get(0), 0);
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

  EXPECT_EQ(SumOfSquares(parameters.data(), kSize), 4 * std::ssize(probes));
  EXPECT_EQ(FlagAfter(parameters.data(), kSize), 0);
  for (const int64_t i : probes) {
    parameters.Set(i, Limits::infinity());
    EXPECT_EQ(FlagAfter(parameters.data(), kSize), 1) << i;
    parameters.Set(i, 0);
  }
}

// For compute-sanitizer, which would see nothing behind guards or in memory that was cleared: each
// buffer ends with its allocation, and outputs start unwritten.
using BareBuffers = CudaKernels;

TEST_F(BareBuffers, TakeAWholeStep) {
  for (const int64_t size : {1, 7, 1031}) {
    for (const int offset : {0, 1}) {
      for (const auto& [rule, momentum, nesterov] : {std::tuple{UpdateRule::kSgd, 0.0, false},
                                                     {UpdateRule::kSgd, 0.5, false},
                                                     {UpdateRule::kSgd, 0.5, true},
                                                     {UpdateRule::kAdam, 0.0, false}}) {
        const int64_t end = offset + size;
        const DeviceFloats parameters(end);
        const DeviceFloats first(end);
        const DeviceFloats second(end);
        const DeviceFloats anchor(end);
        const DeviceFloats gradient(std::vector<float>(end, 2));
        const DeviceFloats trailer(kTrailerSlots);
        const OnDevice<StepDecision> decision(1);
        const OnDevice<double> sums(kSquareSums, Start::kUnwritten);
        const OnDevice<int64_t> proof(1, Start::kUnwritten);
        const OnDevice<uint16_t> bfloat16(end, Start::kUnwritten);
        const auto aborted = Pinned(0);
        const auto report = Pinned(StepDecision{});
        trailer.Set(kCount, 2);

        Check(
            CudaFlagNonFinite(gradient.data() + offset, size, trailer.data() + kNonFinite, stream));
        Check(CudaOfferToken(kProof, aborted.get(), proof.data(), stream));
        Check(CudaSumOfSquares(gradient.data() + offset, size, sums.data(), stream));
        Check(CudaDecideStep({trailer.data(), sums.data(), 100, proof.data(), kProof},
                             decision.data(), report.get(), stream));
        const UpdateCoefficients coefficients = CoefficientsFor(
            {.rule = rule, .learning_rate = 1, .momentum = momentum, .nesterov = nesterov}, 1, 1);
        const UpdateBuffers buffers = {parameters.data() + offset, first.data() + offset,
                                       second.data() + offset, size, anchor.data() + offset};
        Check(CudaFusedUpdate(coefficients, BuffersFor(coefficients.form, buffers),
                              gradient.data() + offset, stream, decision.data(),
                              bfloat16.data() + offset));

        EXPECT_THAT(bfloat16.From(offset), Each(ToBfloat16(nesterov ? -1.5 : -1)));
        EXPECT_DOUBLE_EQ(report->norm, std::sqrt(size));
      }
    }
  }
}

TEST_F(BareBuffers, AreBlended) {
  for (const int64_t size : {1, 7, 1031}) {
    for (const int offset : {0, 1}) {
      const DeviceFloats input(std::vector<float>(offset + size, 2));
      const DeviceFloats sum(offset + size, Start::kUnwritten);
      const DeviceFloats difference(offset + size, Start::kUnwritten);
      Check(CudaFusedBlend({.inputs = {input.data() + offset, input.data()},
                            .outputs = {sum.data() + offset, difference.data() + offset},
                            .weights = {{3, 1}, {3, -1}},
                            .input_count = 2},
                           size, stream));
      EXPECT_THAT(sum.From(offset), Each(8));
      EXPECT_THAT(difference.From(offset), Each(4));
    }
  }
}

}  // namespace
}  // namespace muster::kernels
