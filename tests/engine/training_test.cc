#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/status_matchers.h"
#include "tests/engine/test_cluster.h"

namespace muster {
namespace {

using testing::FloatNear;
using testing::Not;
using testing::Pointwise;

// A step moves the weights by about 1e-2. Other orders of summing move them by about 1e-7.
auto WeightsNear(const std::vector<float>& expected) {
  return Pointwise(FloatNear(1e-5), expected);
}

// Adam's usual epsilon magnifies rounding in gradients near zero.
const std::string kAdam = "optimizer { learning_rate: 0.01 clip_norm: 1 adamw { epsilon: 1e-4 } }";
const std::string kSgd = "optimizer { learning_rate: 0.05 sgd { momentum: 0.8 } }";
const std::string kMuon =
    "optimizer { learning_rate: 0.01 clip_norm: 1 muon { adamw { epsilon: 1e-4 } } }";
const std::string kDdp = kAdam + "strategy { ddp {} }";

std::string Sharded(int stage, int redundancy, const std::string& optimizer = kAdam) {
  return absl::StrCat(optimizer, "strategy { sharded { stage: ", stage, " redundancy: ", redundancy,
                      " } }");
}

std::string Averaged(const std::string& rule, const std::string& optimizer = kAdam,
                     const std::string& period = "steps: 3") {
  return absl::StrCat(optimizer, "strategy { ", rule, " } period { ", period, " }");
}

// The weights of an undisturbed run on one device.
std::vector<float> Alone(const std::string& fields, int64_t steps) {
  TestCluster cluster(fields, {1});
  EXPECT_THAT(cluster.Train({0}, steps), IsOk());
  return cluster.weights();
}

class EveryStrategy : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(
    , EveryStrategy,
    testing::Values(kDdp, Sharded(1, 1), Sharded(2, 0), Sharded(3, 1), Averaged("local_sgd {}"),
                    Averaged("slowmo {}", kSgd), Averaged("bmuf { nesterov: true }"),
                    Averaged("diloco {}", kAdam, "steps: 3 warmup_steps: 3"),
                    Averaged("diloco { fragments: 2 }"), Averaged("fedavg {}"),
                    Averaged("fedprox { mu: 0.5 }", kSgd), Averaged("fednova {}", kSgd),
                    Averaged("elastic {}"), Averaged("overlap {}"), Averaged("cocod {}"), kMuon,
                    Sharded(1, 0, kMuon), Sharded(3, 1, kMuon), kMuon + "group { sharded {} }",
                    Averaged("diloco {}", kMuon),
                    Averaged("diloco {}", kMuon) + "group { workers: 1 }"));

TEST_P(EveryStrategy, TheDevicesDoNotChangeTheResult) {
  TestCluster cluster(GetParam(), {2, 1});
  ASSERT_THAT(cluster.Train({0, 1}, 12), IsOk());
  EXPECT_THAT(cluster.weights(), WeightsNear(Alone(GetParam(), 12)));
  EXPECT_THAT(cluster.weights(), Not(WeightsNear(Alone(GetParam(), 11))));
}

TEST_P(EveryStrategy, NewcomersGetAllOfTheState) {
  TestCluster cluster(GetParam(), {1, 1, 2});
  ASSERT_THAT(cluster.Train({1}, 6), IsOk());
  ASSERT_THAT(cluster.Train({0, 1}, 9), IsOk());
  ASSERT_THAT(cluster.Train({0, 1, 2}, 15), IsOk());
  EXPECT_EQ(cluster.restores(), 1);
  EXPECT_THAT(cluster.weights(), WeightsNear(Alone(GetParam(), 15)));
}

TEST_P(EveryStrategy, ACheckpointHoldsAllOfTheState) {
  TestCluster cluster(GetParam(), {1, 1, 1});
  ASSERT_THAT(cluster.Train({0, 1}, 6), IsOk());
  ASSERT_THAT(cluster.Train({2}, 12), IsOk());
  EXPECT_EQ(cluster.restores(), 2);
  EXPECT_EQ(cluster.counters(2).examples(), 101 + 5 * 16);
  EXPECT_THAT(cluster.weights(), WeightsNear(Alone(GetParam(), 12)));
}

// A worker that fails just before its update is left behind by the other, and must catch up.
TEST_P(EveryStrategy, AFailedStepChangesNothing) {
  const std::vector<float> expected = Alone(GetParam(), 12);
  for (const Phase phase : {Phase::kForward, Phase::kExchange, Phase::kUpdate}) {
    TestCluster cluster(GetParam(), {1, 1});
    ASSERT_THAT(cluster.Train({0, 1}, 12, Fault{1, phase, 6}), Not(IsOk()));
    ASSERT_THAT(cluster.Train({0, 1}, 12), IsOk());
    EXPECT_EQ(cluster.restores(), 1);
    EXPECT_THAT(cluster.weights(), WeightsNear(expected));
  }
}

TEST_P(EveryStrategy, AHealThatBreaksLeavesTheNewcomerEmpty) {
  TestCluster cluster(GetParam(), {1, 1});
  ASSERT_THAT(cluster.Train({0}, 6), IsOk());
  ASSERT_THAT(cluster.Train({0, 1}, 12, Fault{1, Phase::kHeal, 6}), Not(IsOk()));
  EXPECT_EQ(cluster.counters(1).step(), 0);
  ASSERT_THAT(cluster.Train({0, 1}, 12), IsOk());
  EXPECT_THAT(cluster.weights(), WeightsNear(Alone(GetParam(), 12)));
}

TEST(Recovery, AWorkerThatIsBehindKeepsItsStateIfTheHealBreaks) {
  for (const std::string& fields : {kDdp, Averaged("fedavg {}"), Averaged("fedprox {}", kSgd)}) {
    TestCluster cluster(fields, {1, 1});
    ASSERT_THAT(cluster.Train({0, 1}, 6), IsOk());
    ASSERT_THAT(cluster.Train({0}, 9), IsOk());
    ASSERT_THAT(cluster.Train({0, 1}, 12, Fault{0, Phase::kHeal, 9}), Not(IsOk()));
    EXPECT_EQ(cluster.counters(1).step(), 6);
    ASSERT_THAT(cluster.Train({1}, 12), IsOk());
    EXPECT_EQ(cluster.restores(), 1);
    EXPECT_THAT(cluster.weights(), WeightsNear(Alone(fields, 12)));
  }
}

// Sharded jobs of four workers, which have a checkpoint of step 5 and validate after step 7.
class EveryStage : public testing::TestWithParam<int> {
 protected:
  void Start(int redundancy) {
    cluster.emplace(Sharded(GetParam(), redundancy) + validates, std::vector{1, 1, 1, 1});
    ASSERT_THAT(cluster->Train({0, 1, 2, 3}, 5), IsOk());
  }

  void Break(const std::vector<int>& members, Fault fault) {
    ASSERT_THAT(cluster->Train(members, 12, fault), Not(IsOk()));
  }

  // Returns whether the survivors needed the checkpoint.
  bool Finish(const std::vector<int>& survivors) {
    EXPECT_THAT(cluster->Train(survivors, 12), IsOk());
    EXPECT_THAT(cluster->weights(), WeightsNear(expected));
    EXPECT_EQ(cluster->counters(survivors.back()).examples(), 91 + 91);
    return cluster->restores() > 1;
  }

  const std::string validates = "data { validation_fraction: 0.1 } validate_every: 7";
  const std::vector<float> expected = Alone(kDdp + validates, 12);
  std::optional<TestCluster> cluster;
};

INSTANTIATE_TEST_SUITE_P(, EveryStage, testing::Values(1, 2, 3));

TEST_P(EveryStage, OnlyAShardWithoutACopyNeedsTheCheckpoint) {
  using enum Phase;
  for (const int redundancy : {0, 1}) {
    for (const Phase phase : {kForward, kGather, kScatter, kExchange, kUpdate, kValidate}) {
      Start(redundancy);
      Break({0, 1, 2, 3}, {1, phase, 7});
      EXPECT_EQ(Finish({0, 2, 3}), redundancy == 0);
    }
  }
}

TEST_P(EveryStage, TwoLossesNeedItOnlyIfTheyAreAShardAndItsCopy) {
  for (const int second : {1, 2}) {
    Start(/*redundancy=*/1);
    Break({0, 1, 2, 3}, {0, Phase::kForward, 8});
    EXPECT_EQ(Finish({3 - second, 3}), second == 1);
  }
}

TEST_P(EveryStage, AReshardThatBreaksLeavesTheOldShards) {
  for (const int second : {1, 2}) {
    Start(/*redundancy=*/1);
    Break({0, 1, 2, 3}, {0, Phase::kExchange, 7});
    Break({1, 2, 3}, {second, Phase::kReshard, 6});
    EXPECT_EQ(Finish({3 - second, 3}), second == 1);
  }
  Start(/*redundancy=*/1);
  Break({0, 1, 2, 3}, {0, Phase::kExchange, 7});
  Break({1, 2, 3}, {1, Phase::kCommit, 6});
  EXPECT_FALSE(Finish({1, 2, 3}));
}

// The worker that is behind replays the step on its own shard, and on its copy of a lost one.
TEST(Recovery, ACopyReplaysMuonsStepWithoutCommunicating) {
  TestCluster cluster(Sharded(3, 1, kMuon), {1, 1, 1});
  ASSERT_THAT(cluster.Train({0, 1, 2}, 12, Fault{1, Phase::kUpdate, 6}), Not(IsOk()));
  ASSERT_THAT(cluster.Train({1, 2}, 12), IsOk());
  EXPECT_EQ(cluster.restores(), 1);
  EXPECT_THAT(cluster.weights(), WeightsNear(Alone(kMuon, 12)));
}

// Only whole batches are compared: in a short one, ddp weighs the partitions by their rows.
TEST(Averaging, LocalSgdWithAPeriodOfOneIsDdp) {
  EXPECT_THAT(Alone(Averaged("local_sgd {}", kSgd, "steps: 1"), 6),
              WeightsNear(Alone(kSgd + "strategy { ddp {} }", 6)));
}

TEST(Averaging, TheWarmUpIsDdp) {
  EXPECT_THAT(Alone(Averaged("diloco {}", kAdam, "steps: 3 warmup_steps: 7"), 7),
              WeightsNear(Alone(kDdp, 7)));
}

TEST(Averaging, DiLoCoWithoutItsOuterOptimizerIsLocalSgd) {
  const std::vector<float> local_sgd = Alone(Averaged("local_sgd {}"), 12);
  EXPECT_THAT(Alone(Averaged("diloco { momentum: 0 outer_learning_rate: 1 }"), 12),
              Pointwise(FloatNear(1e-6), local_sgd));
  EXPECT_THAT(Alone(Averaged("diloco {}"), 12), Not(WeightsNear(local_sgd)));
}

TEST(TrainingLoop, StopsEarlyAfterItsPatience) {
  for (const std::string strategy : {"", "strategy { fedavg {} } period { steps: 2 }"}) {
    TestCluster cluster(strategy + R"(optimizer { learning_rate: 0 } validate_every: 4
        data { validation_fraction: 0.2 } early_stopping { patience: 2 })",
                        {1, 1});
    ASSERT_THAT(cluster.Train({0, 1}, 100), IsOk());
    EXPECT_EQ(cluster.counters(1).step(), 12);
    EXPECT_EQ(cluster.counters(1).standing().best_step(), 4);
  }
}

TEST(TrainingLoop, GivesUpAfterTooManyStepsThatAreNotFinite) {
  TestCluster cluster("optimizer { learning_rate: 1e30 sgd {} } max_skipped_steps: 3", {1});
  EXPECT_THAT(cluster.Train({0}, 100), FailsWith("3 steps in a row, up to step 4,"));
}

}  // namespace

}  // namespace muster
