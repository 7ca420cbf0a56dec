#include "worker/kernels/testing/update_suite.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <gtest/gtest.h>

#include "common/base/random.h"
#include "worker/kernels/cpu_kernels.h"

namespace muster::kernels {
namespace {

constexpr int kSteps = 3;
constexpr uint64_t kParameterSeed = 100;

float RandomFloat(int64_t index, uint64_t seed) {
  Random random(RandomUse::kInitialWeights, {seed, static_cast<uint64_t>(index)});
  return static_cast<float>(2 * random.Uniform() - 1);
}

bool SameStart(const GuardedBuffer& start, const GuardedBuffer& whole) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  std::vector<float> expected = whole.values();
  expected.resize(start.size());
  return std::ranges::equal(start.values(), expected, {}, bits, bits);
}

void UpdateAsLion(const OptimizerSettings& settings, double gradient, ReferenceElement& element) {
  const double sign = std::copysign(1, std::lerp(gradient, element.first_moment, settings.beta1));
  element.parameter -= settings.learning_rate * (sign + settings.weight_decay * element.parameter);
  element.first_moment = std::lerp(gradient, element.first_moment, settings.beta2);
}

void ForEachLayout(const std::function<void(int64_t, const Offsets&)>& check) {
  for (const int64_t size : kAwkwardSizes) {
    for (const Offsets& offsets : kAwkwardOffsets) {
      SCOPED_TRACE(absl::StrCat("size ", size, ", offsets ", absl::StrJoin(offsets, " ")));
      check(size, offsets);
      if (testing::Test::HasFailure()) return;
    }
  }
}

}  // namespace

std::vector<UpdateCase> UpdateCases() {
  using enum UpdateRule;
  const auto sgd = [](double decay, double momentum, bool nesterov) {
    return OptimizerSettings{.rule = kSgd,
                             .learning_rate = 0.1,
                             .weight_decay = decay,
                             .momentum = momentum,
                             .nesterov = nesterov};
  };
  const auto adam = [](UpdateRule rule, double decay, double epsilon) {
    return OptimizerSettings{
        .rule = rule, .learning_rate = 0.1, .weight_decay = decay, .epsilon = epsilon};
  };
  return {
      {.name = "sgd", .settings = sgd(0, 0, false)},
      {.name = "sgd with decay", .settings = sgd(0.2, 0, false)},
      {.name = "momentum", .settings = sgd(0.2, 0.8, false)},
      {.name = "nesterov", .settings = sgd(0.2, 0.8, true)},
      {.name = "adam", .settings = adam(kAdam, 0, 0.01)},
      {.name = "adam with decay", .settings = adam(kAdam, 0.2, 0.01)},
      {.name = "adamw", .settings = adam(kAdamW, 0.2, 0.01)},
      {.name = "legacy", .settings = adam(kAdamWLegacy, 0, 0.01)},
      {.name = "legacy with decay", .settings = adam(kAdamWLegacy, 0.2, 0.01)},
      {.name = "gradients as small as epsilon",
       .settings = adam(kAdamW, 0.01, 1e-8),
       .gradient_scale = 2e-8},
      {.name = "late in a run",
       .settings = adam(kAdamW, 0.2, 0.01),
       .first_update_number = int64_t{1} << 33},
      {.name = "other betas",
       .settings = {.learning_rate = 0.1, .beta1 = 0, .beta2 = 0.5, .epsilon = 0.01}},
      {.name = "lion",
       .settings = {.learning_rate = 0.1, .weight_decay = 0.2, .beta1 = 0.6, .beta2 = 0.8},
       .signs = true},
  };
}

std::vector<float> RandomFloats(int64_t size, uint64_t seed) {
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = RandomFloat(i, seed);
  return values;
}

void ReferenceElement::Update(const OptimizerSettings& settings, int64_t update_number,
                              double gradient) {
  const double rate = settings.learning_rate;
  const double decay = settings.weight_decay;
  if (settings.rule == UpdateRule::kSgd || settings.rule == UpdateRule::kAdam) {
    gradient += decay * parameter;
  }
  if (settings.rule == UpdateRule::kSgd) {
    if (settings.momentum != 0) {
      first_moment = settings.momentum * first_moment + gradient;
      gradient = settings.nesterov ? gradient + settings.momentum * first_moment : first_moment;
    }
    parameter -= rate * gradient;
    return;
  }
  first_moment = settings.beta1 * first_moment + (1 - settings.beta1) * gradient;
  second_moment = settings.beta2 * second_moment + (1 - settings.beta2) * gradient * gradient;
  const double c1 = 1 - std::pow(settings.beta1, update_number);
  const double c2 = 1 - std::pow(settings.beta2, update_number);
  if (settings.rule == UpdateRule::kAdamWLegacy) {
    parameter *= 1 - decay;
    parameter -=
        rate * (std::sqrt(c2) / c1) * first_moment / (std::sqrt(second_moment) + settings.epsilon);
    return;
  }
  if (settings.rule == UpdateRule::kAdamW) parameter *= 1 - rate * decay;
  parameter -= rate * (first_moment / c1) / (std::sqrt(second_moment / c2) + settings.epsilon);
}

UpdateBuffers BuffersFor(UpdateForm form, UpdateBuffers buffers) {
  if (form == UpdateForm::kPlain) buffers.first_moment = nullptr;
  if (form != UpdateForm::kAdaptive) buffers.second_moment = nullptr;
  return buffers;
}

UpdateState RunUpdates(const UpdateKernel& kernel, const UpdateCase& test, int64_t size,
                       const Offsets& offsets) {
  const std::vector<float> zeros(size);
  UpdateState state = {.parameters = {RandomFloats(size, kParameterSeed), offsets[0]},
                       .first_moment = {zeros, offsets[1]},
                       .second_moment = {zeros, offsets[2]}};
  for (int step = 0; step < kSteps; ++step) {
    GuardedBuffer gradient(RandomFloats(size, step), offsets[3]);
    UpdateCoefficients coefficients =
        CoefficientsFor(test.settings, test.first_update_number + step, test.gradient_scale);
    if (test.signs) {
      coefficients.form = UpdateForm::kSigned;
      coefficients.step_size = static_cast<float>(test.settings.learning_rate);
    }
    kernel(coefficients, state, gradient);
    EXPECT_TRUE(gradient.GuardsIntact() && gradient.values() == RandomFloats(size, step));
  }
  EXPECT_TRUE(state.parameters.GuardsIntact());
  EXPECT_TRUE(state.first_moment.GuardsIntact());
  EXPECT_TRUE(state.second_moment.GuardsIntact());
  return state;
}

ReferenceElement RunReference(const UpdateCase& test, int64_t index) {
  ReferenceElement element = {.parameter = RandomFloat(index, kParameterSeed)};
  for (int step = 0; step < kSteps; ++step) {
    const double gradient = test.gradient_scale * RandomFloat(index, step);
    if (test.signs) {
      UpdateAsLion(test.settings, gradient, element);
    } else {
      element.Update(test.settings, test.first_update_number + step, gradient);
    }
  }
  return element;
}

void ExpectMatchesReference(const UpdateKernel& kernel) {
  for (const UpdateCase& test : UpdateCases()) {
    SCOPED_TRACE(test.name);
    // The moments are as small as the gradients make them.
    const double scale = test.gradient_scale;
    ForEachLayout([&](int64_t size, const Offsets& offsets) {
      UpdateState state = RunUpdates(kernel, test, size, offsets);
      for (int64_t i = 0; i < size; ++i) {
        const ReferenceElement expected = RunReference(test, i);
        ASSERT_NEAR(state.parameters.data()[i], expected.parameter, kUpdateTolerance) << i;
        ASSERT_NEAR(state.first_moment.data()[i], expected.first_moment, kUpdateTolerance * scale);
        ASSERT_NEAR(state.second_moment.data()[i], expected.second_moment,
                    kUpdateTolerance * scale * scale);
      }
    });
  }
}

void ExpectSameBits(const UpdateKernel& kernel, const UpdateKernel& baseline) {
  for (const UpdateCase& test : UpdateCases()) {
    SCOPED_TRACE(test.name);
    // Here every element that is compared lies in a whole, aligned vector.
    const UpdateState whole = RunUpdates(baseline, test, 2 * kAwkwardSizes.back(), {});
    ForEachLayout([&](int64_t size, const Offsets& offsets) {
      const UpdateState state = RunUpdates(kernel, test, size, offsets);
      EXPECT_TRUE(SameStart(state.parameters, whole.parameters));
      EXPECT_TRUE(SameStart(state.first_moment, whole.first_moment));
      EXPECT_TRUE(SameStart(state.second_moment, whole.second_moment));
    });
  }
}

void UpdateOnCpu(const UpdateCoefficients& coefficients, UpdateState& state,
                 GuardedBuffer& gradient) {
  const UpdateBuffers buffers = {.parameters = state.parameters.data(),
                                 .first_moment = state.first_moment.data(),
                                 .second_moment = state.second_moment.data(),
                                 .size = gradient.size()};
  const std::array<const float*, 1> gradients = {gradient.data()};
  FusedUpdate(coefficients, BuffersFor(coefficients.form, buffers), gradients);
}

}  // namespace muster::kernels
