#include "worker/optim/optimizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/spec_matchers.h"
#include "worker/optim/learning_rate.h"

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

}  // namespace

}  // namespace muster
