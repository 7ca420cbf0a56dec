#include <cmath>

#include <absl/strings/str_format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "tests/engine/test_cluster.h"

namespace muster::mixes {
namespace {

using testing::ElementsAre;
using testing::Not;

constexpr int64_t kSteps = 12;

std::string SourceFile(int rows, double slope) {
  std::string text = "a,b,y\n";
  for (int row = 0; row < rows; ++row) {
    const double a = std::sin(row * slope);
    absl::StrAppendFormat(&text, "%.4f,%.4f,%.4f\n", a, std::cos(row), slope * a);
  }
  return ScratchFile("source.csv", text);
}

// The parameter is a strategy. Those that average keep no optimizer state that a worker could take
// along, and have rounds of two steps.
class Mixes : public testing::TestWithParam<const char*> {
 protected:
  std::string Job(double first, double second, const std::string& more = "") const {
    return absl::StrFormat(
        "data { mix { train: '%s' weight: %f } mix { train: '%s' weight: %f } }"
        "optimizer { learning_rate: 0.05 sgd {} } %s %s",
        large_, first, small_, second, GetParam(), more);
  }

  // The weights change after steps 4 and 8.
  static void Steer(TestCluster& cluster) {
    cluster.SteerMix(4, {0.2, 0.3});
    cluster.SteerMix(8, {1, 0});
  }

  // A step moves the weights by about 1e-2.
  auto AsUndisturbed() const {
    TestCluster cluster(Job(0.7, 0.3), {1});
    Steer(cluster);
    EXPECT_THAT(cluster.Train({0}, kSteps), IsOk());
    return testing::Pointwise(testing::FloatNear(1e-5), cluster.weights());
  }

 private:
  std::string large_ = SourceFile(53, 1.5);
  std::string small_ = SourceFile(9, -0.7);
};

TEST_P(Mixes, SteeringChangesTheRowsAndIsCounted) {
  TestCluster cluster(Job(0.75, 0.25), {1});
  cluster.SteerMix(8, {1, 0});
  ASSERT_THAT(cluster.Train({0}, kSteps), IsOk());
  const stored::v1::Counters counters = cluster.counters(0);
  EXPECT_EQ(counters.examples(), 16 * kSteps);
  EXPECT_EQ(counters.mix().step(), 8);
  EXPECT_THAT(counters.mix().weights(), ElementsAre(1, 0));
  EXPECT_THAT(counters.mix().rows(), ElementsAre(24, 8, 24, 8, 24, 8, 24, 8));

  TestCluster unsteered(Job(0.75, 0.25), {1});
  ASSERT_THAT(unsteered.Train({0}, kSteps), IsOk());
  EXPECT_THAT(unsteered.weights(),
              Not(testing::Pointwise(testing::FloatNear(1e-3), cluster.weights())));
}

TEST_P(Mixes, LostAndNewWorkersChangeNothing) {
  const auto undisturbed = AsUndisturbed();
  for (const int64_t step : {4, 5, 7}) {
    TestCluster cluster(Job(0.7, 0.3), {1, 1, 1, 2});
    Steer(cluster);
    ASSERT_THAT(cluster.Train({0, 1, 2}, kSteps, Fault{1, Phase::kForward, step}), Not(IsOk()));
    ASSERT_THAT(cluster.Train({0, 2, 3}, kSteps), IsOk());
    EXPECT_EQ(cluster.restores(), 1);
    EXPECT_THAT(cluster.weights(), undisturbed) << step;
  }
}

TEST_P(Mixes, AnotherJobGoesOnFromACheckpointWithItsOwnWeights) {
  const std::string output = ScratchFolder();
  TestCluster first(Job(0.7, 0.3, absl::StrFormat("output: '%s'", output)), {1, 1});
  Steer(first);
  ASSERT_THAT(first.Train({0, 1}, 6), IsOk());
  const std::string root = JoinPath(output, layout::kCheckpoints);
  const std::string from =
      absl::StrFormat("resume_from: '%s/%s'", root, Must(ListFolder(root)).back());

  TestCluster second(Job(0.2, 0.3, from), {3});
  second.SteerMix(8, {1, 0});
  ASSERT_THAT(second.Train({0}, kSteps), IsOk());
  EXPECT_THAT(second.weights(), AsUndisturbed());
}

INSTANTIATE_TEST_SUITE_P(Strategies, Mixes,
                         testing::Values("strategy { ddp {} }", "strategy { sharded {} }",
                                         "strategy { diloco {} } period { steps: 2 }"));

}  // namespace
}  // namespace muster::mixes
