#include "worker/optim/optimizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/spec_matchers.h"
#include "worker/optim/learning_rate.h"
#include "worker/optim/plan_change.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::unique_ptr<Optimizer> OptimizerOf(const std::string& text) {
  return MakeOptimizer(SpecOf("optimizer { " + text + " }").optimizer());
}

TEST(Optimizer, EveryKindOfTheSpecHasOne) {
  const auto* kinds = v1::Optimizer::descriptor()->FindOneofByName("kind");
  for (int index = 0; index < kinds->field_count(); ++index) {
    const std::string name(kinds->field(index)->name());
    EXPECT_EQ(OptimizerOf(name + " {}")->kind(), name);
  }
}

TEST(Optimizer, SlotsHavePyTorchsNames) {
  EXPECT_THAT(OptimizerOf("sgd {}")->slots(), IsEmpty());
  EXPECT_THAT(OptimizerOf("sgd { momentum: 0.9 }")->slots(), ElementsAre("momentum_buffer"));
  EXPECT_THAT(OptimizerOf("adamw {}")->slots(), ElementsAre("exp_avg", "exp_avg_sq"));
}

TEST(Optimizer, AGroupsWeightDecayReplacesItsOwn) {
  const auto adamw = OptimizerOf("adamw { beta1: 0.9 beta2: 0.99 weight_decay: 0.5 }");
  EXPECT_FLOAT_EQ(adamw->Coefficients({.learning_rate = 0.1}).parameter_keep, 0.95F);
  EXPECT_EQ(adamw->Coefficients({.learning_rate = 0.1, .weight_decay = 0}).parameter_keep, 1);
}

TEST(LearningRate, WarmsUpDecaysAndFollowsAChange) {
  stored::v1::Generation generation;
  *generation.mutable_spec() = SpecOf(
      "optimizer { schedule { warmup_steps: 4 cosine { total_steps: 24 final_factor: 0.2 } } }");
  generation.add_rates()->set_learning_rate(1);
  generation.add_rates()->set_learning_rate(10);
  generation.mutable_rates(1)->set_step(20);
  const auto rate = [&](int64_t done) { return LearningRate(generation, done, 1); };
  EXPECT_DOUBLE_EQ(rate(1), 0.25);
  EXPECT_DOUBLE_EQ(rate(14), 0.6);
  EXPECT_DOUBLE_EQ(rate(30), 2);
}

// The rates of a job of 10 steps, at a base rate of 1.
std::vector<double> RatesOf(const std::string& schedule, int64_t steps = 10) {
  stored::v1::Generation generation;
  *generation.mutable_spec() =
      SpecOf("max_steps: 10 optimizer { learning_rate: 1 schedule { " + schedule + " } }");
  std::vector<double> rates(steps);
  for (int64_t done = 0; done < steps; ++done) rates[done] = LearningRate(generation, done, 1);
  return rates;
}

auto AreRates(const std::vector<double>& rates) {
  return testing::Pointwise(testing::DoubleEq(), rates);
}

TEST(LearningRate, WsdHoldsAndFalls) {
  EXPECT_THAT(RatesOf("warmup_fraction: 0.11 wsd { decay_steps: 4 }"),
              AreRates({0, 0.5, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25}));
  EXPECT_THAT(RatesOf("warmup_steps: 8 wsd { decay_steps: 5 }"),
              AreRates({0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.6, 0.4, 0.2}));
}

TEST(LearningRate, ACooldownStartsWhereTheScheduleIs) {
  EXPECT_THAT(RatesOf("warmup_steps: 4 cooldown { start_step: 2 steps: 4 }", 7),
              AreRates({0, 0.25, 0.5, 0.375, 0.25, 0.125, 0}));
}

TEST(PlanChange, TakesTheJobsOwnSettingsWhereNoneAreRecorded) {
  stored::v1::Generation generation;
  *generation.mutable_spec() = SpecOf("optimizer { muon { weight_decay: 1 } clip_norm: 2 }");
  generation.add_rates();
  stored::v1::RateChange& steered = *generation.add_rates();
  steered.set_step(5);
  *steered.mutable_optimizer() =
      SpecOf("optimizer { muon { weight_decay: 3 adamw { weight_decay: 4 } } }").optimizer();
  const auto settings = [&](int64_t done) {
    const Change change = PlanChange(generation, done, 1, 1);
    return std::vector{change.matrix_decay, change.weight_decay, change.clip_norm};
  };
  EXPECT_THAT(settings(4), ElementsAre(1, 0, 2));
  EXPECT_THAT(settings(5), ElementsAre(3, 4, 0));
}

}  // namespace

}  // namespace muster
