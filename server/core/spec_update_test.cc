#include "server/core/spec_update.h"

#include <gmock/gmock.h>

#include "common/spec/job_spec.h"
#include "common/testing/spec_matchers.h"
#include "common/testing/status_matchers.h"
#include "server/core/rate_changes.h"

namespace muster {
namespace {

v1::JobSpec JobWith(const std::string& fields, const std::string& data = "train: '/a.csv'") {
  return Must(ResolveSpec(SpecOf(absl::StrCat(
      "name: 'a' model { linear {} } loss: MSE output: '/out' data { ", data, " } ", fields))));
}

TEST(UpdateSpec, ChangesTheDecaysOfTheJobsOwnOptimizer) {
  const v1::JobSpec job = JobWith("optimizer { muon {} clip_norm: 1 }");
  const v1::JobSpec values =
      SpecOf("optimizer { muon { weight_decay: 0.5 adamw { weight_decay: 0 } } }");
  EXPECT_THAT(Must(UpdateSpec(job, values, {})).changes,
              testing::ElementsAre("optimizer.muon.weight_decay=0.5",
                                   "optimizer.muon.adamw.weight_decay=0"));
  EXPECT_THAT(Must(UpdateSpec(job, {}, {"optimizer.clip_norm"})).changes,
              testing::ElementsAre("optimizer.clip_norm=null"));
  EXPECT_THAT(UpdateSpec(job, SpecOf("optimizer { adamw { weight_decay: 0 } }"), {}),
              FailsWith("optimizer.adamw.weight_decay: cannot be changed"));
}

TEST(UpdateSpec, ChangesOnlyTheWeightsOfAMix) {
  const v1::JobSpec job = JobWith(
      "max_steps: 9",
      "mix { train: '/a.safetensors' weight: 3 } mix { train: '/b.safetensors' weight: 1 }");
  const auto update = [&](const std::string& mix) {
    return UpdateSpec(job, SpecOf("data { " + mix + " }"), {"data.mix"});
  };
  const SpecUpdate changed = Must(update("mix {} mix { train: '/b.safetensors' weight: 0.25 }"));
  EXPECT_THAT(changed.changes, testing::ElementsAre("data.mix.1.weight=0.25"));
  EXPECT_THAT(changed.spec.data().mix(0).train(), testing::ElementsAre("/a.safetensors"));
  EXPECT_THAT(RateSettings(changed.spec).mix_weights(), testing::ElementsAre(3, 0.25));
  EXPECT_THAT(update("mix { weight: 1 }"), FailsWith("has 1 sources, but the job has 2"));
  EXPECT_THAT(update("mix { train: '/c' } mix {}"), FailsWith("data.mix.0.train: cannot"));
}

TEST(AddCooldown, SettlesTheJobsEnd) {
  const v1::JobSpec job = JobWith("max_steps: 9");
  EXPECT_THAT(AddCooldown(job, 0), FailsWith("steps: 0 must be at least 1"));
  const SpecUpdate cooling = Must(AddCooldown(job, 5));
  EXPECT_THAT(cooling.changes, testing::ElementsAre("optimizer.schedule.cooldown.steps=5"));
  EXPECT_THAT(AddCooldown(cooling.spec, 5), FailsWith("already has a cooldown"));
  EXPECT_THAT(UpdateSpec(cooling.spec, SpecOf("max_steps: 20"), {}),
              FailsWith("max_steps: cannot be changed, since the job ends with its cooldown"));
}

TEST(RateChanges, ARecordOfAnEarlierReleaseKeepsTheDecayOfItsSteps) {
  const v1::JobSpec before = JobWith("optimizer { adamw { weight_decay: 0.5 } }");
  RateChanges rates;
  rates.Add()->set_learning_rate(before.optimizer().learning_rate());
  RecordMissingOptimizers(before, rates);
  RecordSettings(before, 3, rates);
  RecordSettings(JobWith("optimizer { adamw { weight_decay: 0.25 } }"), 7, rates);
  ASSERT_EQ(rates.size(), 2);
  EXPECT_EQ(rates[0].optimizer().adamw().weight_decay(), 0.5);
  EXPECT_EQ(rates[1].step(), 7);
  EXPECT_EQ(rates[1].optimizer().adamw().weight_decay(), 0.25);
}

}  // namespace
}  // namespace muster
