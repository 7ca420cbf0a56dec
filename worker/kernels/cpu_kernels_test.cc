#include "worker/kernels/cpu_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "worker/kernels/testing/merge_suite.h"
#include "worker/kernels/testing/update_suite.h"

namespace muster::kernels {
namespace {

using Limits = std::numeric_limits<float>;

// Asks once, because the answer shrinks while a test has chosen a target.
const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

UpdateKernel OnTarget(int64_t target) {
  return [target](const UpdateCoefficients& coefficients, UpdateState& state,
                  GuardedBuffer& gradient) {
    hwy::SetSupportedTargetsForTest(target);
    UpdateOnCpu(coefficients, state, gradient);
  };
}

struct Addends {
  Addends(int count, int64_t size) {
    buffers.reserve(count);
    for (int i = 0; i < count; ++i) {
      pointers.push_back(buffers.emplace_back(RandomFloats(size, 10 + i), i).data());
    }
  }

  [[nodiscard]] std::vector<float> SumInOrder() const {
    std::vector<float> sum = buffers.front().values();
    for (size_t i = 1; i < pointers.size(); ++i) {
      // Rounding a double's sum of two floats gives exactly the float sum.
      for (size_t j = 0; j < sum.size(); ++j) {
        sum[j] = static_cast<float>(double{sum[j]} + double{pointers[i][j]});
      }
    }
    return sum;
  }

  std::vector<GuardedBuffer> buffers;
  std::vector<const float*> pointers;
};

class CpuKernels : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, CpuKernels, testing::ValuesIn(Targets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST_P(CpuKernels, UpdateMatchesTheReference) { ExpectMatchesReference(UpdateOnCpu); }

TEST_P(CpuKernels, UpdateHasTheSameBitsAtAnyPlaceAndOnAnyTarget) {
  ExpectSameBits(OnTarget(GetParam()), OnTarget(Targets().back()));
}

TEST_P(CpuKernels, UpdateSumsItsGradientsInOrder) {
  const UpdateCoefficients coefficients = CoefficientsFor({}, 1, 0.25);
  for (const int count : {2, 3, 9}) {
    for (const int64_t size : kAwkwardSizes) {
      const Addends addends(count, size);
      const std::vector<float> zeros(size);
      UpdateState fused = {.parameters = {RandomFloats(size, 0), 1},
                           .first_moment = {zeros, 0},
                           .second_moment = {zeros, 2}};
      UpdateState separate = fused;
      FusedUpdate(coefficients,
                  {.parameters = fused.parameters.data(),
                   .first_moment = fused.first_moment.data(),
                   .second_moment = fused.second_moment.data(),
                   .size = size},
                  addends.pointers);
      GuardedBuffer sum(addends.SumInOrder(), 0);
      UpdateOnCpu(coefficients, separate, sum);
      EXPECT_EQ(fused.parameters.values(), separate.parameters.values());
      EXPECT_EQ(fused.first_moment.values(), separate.first_moment.values());
    }
  }
}

TEST_P(CpuKernels, ZeroRateLeavesTheParametersExactly) {
  for (const UpdateRule rule : {UpdateRule::kSgd, UpdateRule::kAdam, UpdateRule::kAdamW}) {
    const UpdateCase test = {.settings = {.rule = rule, .learning_rate = 0, .weight_decay = 0.1}};
    const auto nothing = [](const UpdateCoefficients&, UpdateState&, GuardedBuffer&) {};
    EXPECT_EQ(RunUpdates(UpdateOnCpu, test, 37, {}).parameters.values(),
              RunUpdates(nothing, test, 37, {}).parameters.values());
  }
}

TEST_P(CpuKernels, ZeroGradientWithTinyEpsilonIsFinite) {
  const UpdateCase test = {.settings = {.epsilon = 1e-60}, .gradient_scale = 0};
  EXPECT_TRUE(AllFinite(RunUpdates(UpdateOnCpu, test, 37, {}).parameters.data(), 37));
}

TEST_P(CpuKernels, BlendsInPlace) {
  ExpectBlendsRightly(OnHost, [](const Blend& blend, int64_t size) {
    FusedBlend(blend, 0, size / 2);
    FusedBlend(blend, size / 2, size);
  });
}

TEST_P(CpuKernels, PullsTowardsTheAnchor) {
  ExpectPullsAfterMomentum(OnHost,
                           [](const auto& coefficients, const auto& buffers, auto gradient) {
                             FusedUpdate(coefficients, buffers, {&gradient, 1});
                           });
}

TEST_P(CpuKernels, SumAddsInOrder) {
  for (const int count : {1, 2, 3, 9}) {
    for (const int64_t size : kAwkwardSizes) {
      const Addends addends(count, size);
      GuardedBuffer sum(RandomFloats(size, 0), 3);
      Sum(addends.pointers, sum.data(), size);
      EXPECT_EQ(sum.values(), addends.SumInOrder());
      EXPECT_TRUE(sum.GuardsIntact());
    }
  }
}

TEST_P(CpuKernels, SumMayOverwriteAnyAddend) {
  for (const int target : {0, 1, 2}) {
    for (const int64_t size : kAwkwardSizes) {
      Addends addends(3, size);
      const std::vector<float> expected = addends.SumInOrder();
      Sum(addends.pointers, addends.buffers[target].data(), size);
      EXPECT_EQ(addends.buffers[target].values(), expected);
      EXPECT_TRUE(addends.buffers[target].GuardsIntact());
    }
  }
}

TEST_P(CpuKernels, AllFiniteFindsOneBadValueAnywhereButNoneOutside) {
  for (const int64_t size : kAwkwardSizes) {
    for (const int offset : {0, 1, 7}) {
      GuardedBuffer buffer(RandomFloats(size, 0), offset, Limits::infinity());
      ASSERT_TRUE(AllFinite(buffer.data(), size));
      for (int64_t i = 0; i < size; ++i) {
        for (const float bad : {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}) {
          buffer.data()[i] = bad;
          ASSERT_FALSE(AllFinite(buffer.data(), size)) << i << " of " << size;
        }
        buffer.data()[i] = 1;
      }
    }
  }
}

TEST_P(CpuKernels, SumsTheSquaresOfASum) {
  for (const int64_t size : {0, 1, 37, 5003}) {
    const Addends addends(3, size);
    double expected = 0;
    for (const double value : addends.SumInOrder()) expected += value * value;
    EXPECT_NEAR(SumOfSquares(addends.pointers, size), expected, 1e-6 * expected);
  }
}

TEST_P(CpuKernels, SoftmaxTakesLargeAndMaskedScoresAndKeepsNaN) {
  for (int64_t size = 2; size < 70; ++size) {
    std::vector<float> scores = RandomFloats(size, 1);
    for (float& score : scores) score += 200;
    scores.back() = -Limits::infinity();
    double total = 0;
    for (const double score : scores) total += std::exp(score);
    GuardedBuffer shares(scores, 1);
    EXPECT_NEAR(Softmax(scores.data(), shares.data(), size), std::log(total), 1e-6);
    for (int64_t i = 0; i < size; ++i) {
      ASSERT_NEAR(shares.data()[i], std::exp(double{scores[i]}) / total, 3e-7);
    }
    EXPECT_TRUE(shares.GuardsIntact());
    scores.front() = Limits::quiet_NaN();
    EXPECT_TRUE(std::isnan(Softmax(scores.data(), shares.data(), size)));
  }
}

TEST_P(CpuKernels, AllFiniteAcceptsTheExtremes) {
  for (const float value : {Limits::max(), Limits::lowest(), Limits::denorm_min(), -0.0F}) {
    EXPECT_TRUE(AllFinite(std::vector(67, value).data(), 67)) << value;
  }
}

// The expected values are from torch.optim 2.10 in float64.
TEST(Reference, AgreesWithPyTorch) {
  const auto run = [](UpdateRule rule) {
    const OptimizerSettings settings = {.rule = rule,
                                        .learning_rate = 0.1,
                                        .weight_decay = 0.2,
                                        .momentum = 0.8,
                                        .nesterov = true,
                                        .epsilon = 0.01};
    ReferenceElement element = {.parameter = 1};
    int64_t number = 0;
    for (const double gradient : {0.5, -0.25, 0.125}) element.Update(settings, ++number, gradient);
    return element.parameter;
  };
  EXPECT_NEAR(run(UpdateRule::kSgd), 0.758870304, 1e-12);
  EXPECT_NEAR(run(UpdateRule::kAdam), 0.7778450355691867, 1e-12);
  EXPECT_NEAR(run(UpdateRule::kAdamW), 0.7885348002088646, 1e-12);
}

// The cases include pairs that differ only in the place of epsilon, or of the decay.
TEST(Reference, TellsEveryCaseFromEveryOther) {
  const std::vector<UpdateCase> cases = UpdateCases();
  for (size_t a = 0; a < cases.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      double distance = 0;
      for (int i = 0; i < 16; ++i) {
        distance = std::max(distance, std::abs(RunReference(cases[a], i).parameter -
                                               RunReference(cases[b], i).parameter));
      }
      EXPECT_GT(distance, 1000 * kUpdateTolerance) << cases[a].name << ", " << cases[b].name;
    }
  }
}

}  // namespace
}  // namespace muster::kernels
