#include "server/output/result_files.h"

#include "common/formats/safetensors.h"
#include "common/formats/weight_shards.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

TEST(ResultFiles, ShardsTakeThePlaceOfAWholeModel) {
  const std::string staged = ScratchFolder();
  const std::string output = ScratchFolder();
  ASSERT_THAT(WriteFile(JoinPath(output, layout::kModel), "the initial weights"), IsOk());
  const std::map<std::string, std::string> shards = {{"a", layout::ModelShard(1, 2)},
                                                     {"b", layout::ModelShard(2, 2)}};
  for (const auto& [name, shard] : shards) {
    const TensorInfo tensor{name, "U8", {1}, 1};
    ASSERT_THAT(WriteFile(JoinPath(staged, shard), SafetensorsHeader({&tensor, 1}, {}) + name),
                IsOk());
  }
  ASSERT_THAT(WriteFile(JoinPath(staged, layout::kModelIndex), ShardIndexText(shards, 2)), IsOk());
  for (int tries = 0; tries < 2; ++tries) {
    ASSERT_THAT(MoveResultFiles(staged, output), IsOk());
    EXPECT_THAT(Must(ListFolder(output)), testing::ElementsAre("model-00001-of-00002.safetensors",
                                                               "model-00002-of-00002.safetensors",
                                                               "model.safetensors.index.json"));
  }
  ASSERT_THAT(Remove(JoinPath(output, shards.at("b"))), IsOk());
  EXPECT_TRUE(absl::IsNotFound(MoveResultFiles(staged, output)));
}

}  // namespace
}  // namespace muster
