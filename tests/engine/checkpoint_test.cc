#include <absl/strings/str_format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/formats/checkpoint_search.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "tests/engine/test_cluster.h"

namespace muster::checkpoints {
namespace {

using testing::ElementsAre;
using testing::IsSupersetOf;
using testing::StartsWith;

// These layers come after the test cluster's two. With Adam the state has 2 MB, which is enough to
// be written in the background.
std::string Job(const std::string& strategy, const std::string& more = "") {
  return absl::StrCat("model { mlp { hidden: [400, 400] } }",
                      "optimizer { learning_rate: 0.001 adamw { epsilon: 1e-4 } }", "strategy { ",
                      strategy, " }", more);
}

// Jobs that save after every second step.
class CheckpointsInPieces : public testing::Test {
 protected:
  std::string Saving(const std::string& strategy) const {
    return Job(strategy, absl::StrFormat("output: '%s' checkpoint { every_steps: 2 }", output));
  }

  std::vector<std::string> Folders() const { return Must(ListFolder(root)); }

  // Returns the weights after step 8.
  std::vector<float> Resume(const std::string& folder, const std::string& strategy,
                            const std::vector<int>& devices) const {
    TestCluster cluster(Job(strategy, absl::StrFormat("resume_from: '%s/%s'", root, folder)),
                        devices);
    EXPECT_THAT(cluster.Train(devices.size() == 1 ? std::vector{0} : std::vector{0, 1}, 8), IsOk());
    return cluster.weights();
  }

  // A step moves the weights by about 1e-3.
  static auto AsUndisturbed() {
    TestCluster cluster(Job("ddp {}"), {1});
    EXPECT_THAT(cluster.Train({0}, 8), IsOk());
    return testing::Pointwise(testing::FloatNear(1e-5), cluster.weights());
  }

  const std::string output = ScratchFolder();
  const std::string root = JoinPath(output, layout::kCheckpoints);
};

TEST_F(CheckpointsInPieces, EachDeviceWritesItsOwnAndAnyLayoutReadsThem) {
  ASSERT_THAT(TestCluster(Saving("sharded {}"), {2, 1}).Train({0, 1}, 7), IsOk());
  const std::vector<std::string> folders = Folders();
  ASSERT_EQ(folders.size(), 4);
  EXPECT_THAT(Must(ListFolder(JoinPath(root, folders[0]))),
              IsSupersetOf({"model.0.safetensors", "model.1.safetensors", "model.2.safetensors",
                            "optimizer.2.safetensors", "unconfirmed.binpb"}));
  const auto undisturbed = AsUndisturbed();
  EXPECT_THAT(Resume(folders[0], "ddp {}", {1}), undisturbed);
  EXPECT_THAT(Resume(folders[1], "sharded { stage: 1 }", {1, 1}), undisturbed);
  EXPECT_THAT(Resume(folders[2], "sharded { redundancy: 0 }", {3, 2}), undisturbed);
  EXPECT_THAT(Resume(folders[3], "sharded {}", {1}), undisturbed);
}

TEST_F(CheckpointsInPieces, ABrokenGenerationLeavesNoPartOfOne) {
  for (const int worker : {0, 1}) {
    ASSERT_THAT(Remove(root), IsOk());
    TestCluster cluster(Saving("sharded {}"), {1, 1, 1});
    ASSERT_THAT(cluster.Train({0, 1, 2}, 8, Fault{worker, Phase::kForward, 5}),
                testing::Not(IsOk()));
    EXPECT_THAT(Folders(), ElementsAre(StartsWith("step-000000000002")));
    ASSERT_THAT(cluster.Train({1 - worker, 2}, 8), IsOk());
    EXPECT_THAT(cluster.weights(), AsUndisturbed());
  }
}

TEST_F(CheckpointsInPieces, APieceThatFailsCostsOnlyItsCheckpoint) {
  TestCluster cluster(Saving("sharded {}"), {1, 1});
  ASSERT_THAT(cluster.Train({0, 1}, 6, Fault{1, Phase::kCheckpoint, 4}), IsOk());
  ASSERT_THAT(Folders(),
              ElementsAre(StartsWith("step-000000000002"), StartsWith("step-000000000006")));
  EXPECT_THAT(Resume(Folders().back(), "ddp {}", {1}), AsUndisturbed());
}

}  // namespace
}  // namespace muster::checkpoints
