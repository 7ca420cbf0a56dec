#include "worker/state/checkpoint/tensor_files.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

using testing::ElementsAre;

// 40, 48, 200 and 8 bytes.
std::vector<NamedTensor> SmallModel() {
  return {{{"a"}, at::arange(10, at::kFloat)},
          {{"b", "tied"}, at::arange(12, at::kBFloat16).view({3, 4})},
          {{"large"}, at::arange(50, at::kFloat)},
          {{"count"}, at::arange(7, 8, at::kLong)}};
}

TEST(WriteModel, KeepsOneFileUpToTheLimit) {
  const std::string folder = ScratchFolder();
  ASSERT_THAT(WriteModel(folder, SmallModel(), {}, /*max_file_bytes=*/296), IsOk());
  EXPECT_THAT(Must(ListFolder(folder)), ElementsAre("model.safetensors"));
}

TEST(WriteModel, WritesShardsAndTheirIndexBeyondIt) {
  const std::string folder = ScratchFolder();
  ASSERT_THAT(WriteModel(folder, SmallModel(), {{"step", "7"}}, /*max_file_bytes=*/100), IsOk());
  EXPECT_THAT(Must(ListFolder(folder)),
              ElementsAre("model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors",
                          "model-00003-of-00003.safetensors", "model.safetensors.index.json"));
  EXPECT_THAT(Must(ReadFile(folder + "/model.safetensors.index.json", 1000)),
              testing::AllOf(testing::HasSubstr(R"("total_size": 296)"),
                             testing::HasSubstr(R"("tied": "model-00001-of-00003.safetensors")")));
  EXPECT_EQ(Must(SafetensorsFile::Open(folder + "/model.safetensors")).metadata().at("step"), "7");
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    std::vector<NamedTensor> read = SmallModel();
    for (const NamedTensor& tensor : read) tensor.values.zero_();
    ASSERT_THAT(ReadTensors(JoinPath(folder, name), read), IsOk());
    for (size_t index = 0; index < read.size(); ++index) {
      EXPECT_TRUE(read[index].values.equal(SmallModel()[index].values));
    }
  }
}

TEST(ReadPieces, ReadsARangeInAnotherType) {
  const std::string folder = ScratchFolder();
  ASSERT_THAT(WriteModel(folder, SmallModel(), {}), IsOk());
  TensorPiece piece{.names = {"tied"}, .shape = {3, 4}, .begin = 5, .values = at::zeros({4})};
  ASSERT_THAT(ReadPieces(folder, {&piece, 1}, [] {}), IsOk());
  EXPECT_TRUE(piece.values.equal(at::arange(5, 9, at::kFloat)));
  piece.shape = {4, 3};
  EXPECT_THAT(ReadPieces(folder, {&piece, 1}, [] {}), FailsWith("has shape [3, 4]"));
}

}  // namespace
}  // namespace muster
