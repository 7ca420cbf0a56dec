#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/status_matchers.h"
#include "tests/engine/test_cluster.h"

namespace muster::groups_test {
namespace {

using testing::Not;

auto Near(const std::vector<float>& expected) {
  return testing::Pointwise(testing::FloatNear(1e-5), expected);
}

// Adam's usual epsilon magnifies rounding in gradients near zero.
const std::string kWithAdam =
    "optimizer { learning_rate: 0.01 clip_norm: 1 adamw { epsilon: 1e-4 } }";
const std::string kWithSgd = "optimizer { learning_rate: 0.05 sgd { momentum: 0.8 } }";

// A job, and the groups of two workers that must not change its result.
struct Case {
  std::string fields;
  std::string group;
};

void PrintTo(const Case& job, std::ostream* out) { *out << job.fields << job.group; }

Case Job(const std::string& rule, int stage, const std::string& more = kWithAdam) {
  const std::string period = rule.starts_with("ddp") ? "" : " period { steps: 3 }";
  const std::string sharded = stage == 0 ? "" : absl::StrCat("sharded { stage: ", stage, " }");
  return {absl::StrCat(more, " strategy { ", rule, " }",
                       more.find("period") == std::string::npos ? period : ""),
          absl::StrCat(" group { workers: 2 ", sharded, " }")};
}

// Its layers are large enough for each group to add up a part of them.
class EveryGroup : public testing::TestWithParam<Case> {
 protected:
  static std::string Fields() { return GetParam().fields + " model { mlp { hidden: [60] } }"; }

  void Start(const std::vector<int>& devices) {
    cluster.emplace(Fields() + GetParam().group, devices);
  }

  void ExpectTheUsualResult(const std::vector<int>& members, int restores) {
    ASSERT_THAT(cluster->Train(members, 15), IsOk());
    EXPECT_EQ(cluster->restores(), restores);
    TestCluster alone(Fields(), {1});
    ASSERT_THAT(alone.Train({0}, 15), IsOk());
    EXPECT_THAT(cluster->weights(), Near(alone.weights()));
    EXPECT_EQ(cluster->counters(members.back()).examples(), alone.counters(0).examples());
    EXPECT_NEAR(cluster->counters(members.back()).loss(), alone.counters(0).loss(), 1e-5);
    EXPECT_NEAR(cluster->counters(members.back()).standing().best_loss(),
                alone.counters(0).standing().best_loss(), 1e-5);
  }

  std::optional<TestCluster> cluster;
};

INSTANTIATE_TEST_SUITE_P(
    , EveryGroup,
    testing::Values(
        Job("ddp {}", 1, kWithAdam + "micro_batch_size: 2"), Job("ddp {}", 2),
        Job("ddp {}", 3, kWithAdam + "micro_batch_size: 2 data { validation_fraction: 0.1 }"),
        Job("local_sgd {}", 0), Job("slowmo {}", 3, kWithSgd), Job("bmuf { nesterov: true }", 2),
        Job("diloco {}", 3, kWithAdam + "period { steps: 3 warmup_steps: 3 }"),
        Job("diloco { fragments: 3 }", 3), Job("fedavg {}", 1, kWithAdam + "participation: 0.5"),
        Job("fedprox { mu: 0.5 }", 3, kWithSgd), Job("fednova {}", 0, kWithSgd),
        Job("elastic {}", 3), Job("overlap {}", 0, kWithAdam + "data { validation_fraction: 0.1 }"),
        Job("cocod {}", 3)));

TEST_P(EveryGroup, GroupsOfAnySizeLeaveTheResultUnchanged) {
  Start({2, 1, 1, 1, 1});
  ExpectTheUsualResult({0, 1, 2, 3, 4}, /*restores=*/1);
}

TEST_P(EveryGroup, GroupsFormAndFill) {
  Start({1, 1, 2, 1});
  ASSERT_THAT(cluster->Train({2, 3}, 6), IsOk());
  ASSERT_THAT(cluster->Train({1, 2, 3}, 9), IsOk());
  ExpectTheUsualResult({0, 1, 2, 3}, /*restores=*/1);
}

TEST_P(EveryGroup, ALostMemberTakesNothingAlong) {
  for (const Phase phase : {Phase::kForward, Phase::kExchange, Phase::kUpdate}) {
    Start({1, 1, 1, 1});
    ASSERT_THAT(cluster->Train({0, 1, 2, 3}, 15, Fault{1, phase, 9}), Not(IsOk()));
    ExpectTheUsualResult({0, 2, 3}, /*restores=*/1);
  }
}

TEST_P(EveryGroup, AMemberThatIsLeftBehindCatchesUpByItself) {
  Start({1, 2, 1, 1});
  ASSERT_THAT(cluster->Train({0, 1, 2, 3}, 15, Fault{1, Phase::kUpdate, 9}), Not(IsOk()));
  ExpectTheUsualResult({0, 1, 2, 3}, /*restores=*/1);
}

TEST_P(EveryGroup, OtherGroupsReadItsCheckpoint) {
  Start({1, 1, 1, 1, 2, 1});
  ASSERT_THAT(cluster->Train({0, 1, 2, 3}, 6), IsOk());
  ExpectTheUsualResult({4, 5}, /*restores=*/2);
}

// Under the other rules, and with Adam, a partition that is lost with its group starts afresh.
TEST(Groups, ALostGroupTakesNothingSharedAlong) {
  const std::string plain = "optimizer { learning_rate: 0.05 sgd {} }";
  for (const Case& job : {Job("ddp {}", 3), Job("diloco {}", 3, plain), Job("fedavg {}", 0)}) {
    TestCluster cluster(job.fields + job.group, {1, 1, 1, 1});
    ASSERT_THAT(cluster.Train({0, 1, 2, 3}, 15, Fault{0, Phase::kExchange, 9}), Not(IsOk()));
    ASSERT_THAT(cluster.Train({2, 3}, 15), IsOk());
    EXPECT_EQ(cluster.restores(), 1);
    TestCluster alone(job.fields, {1});
    ASSERT_THAT(alone.Train({0}, 15), IsOk());
    EXPECT_THAT(cluster.weights(), Near(alone.weights()));
  }
}

TEST(Groups, ErrorFeedbackMakesUpForRounding) {
  const Case job = Job("local_sgd {}", 3, kWithSgd + "model { mlp { hidden: [300] } }");
  TestCluster exact(job.fields, {1});
  ASSERT_THAT(exact.Train({0}, 15), IsOk());
  TestCluster cluster(job.fields + job.group + " compression: INT8", {1, 1, 1, 1, 1});
  ASSERT_THAT(cluster.Train({0, 1, 2, 3, 4}, 15), IsOk());
  EXPECT_THAT(cluster.weights(), testing::Pointwise(testing::FloatNear(2e-3), exact.weights()));
  EXPECT_THAT(cluster.weights(), Not(Near(exact.weights())));
}

TEST(Groups, AllDevicesOfAGroupEndATimedPeriodTogether) {
  const Case job = Job("local_sgd {}", 3, kWithSgd + "period { seconds: 0.004 }");
  TestCluster cluster(job.fields + job.group, {1, 2, 1, 1});
  ASSERT_THAT(cluster.Train({0, 1, 2, 3}, 60), IsOk());
  EXPECT_EQ(cluster.counters(3).step(), 60);
}

}  // namespace
}  // namespace muster::groups_test
