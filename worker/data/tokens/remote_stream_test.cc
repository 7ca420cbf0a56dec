#include <fstream>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/testing/status_matchers.h"
#include "worker/data/remote_rows.h"
#include "worker/data/testing/test_tables.h"

namespace muster::remote {
namespace {

using testing::ElementsAre;

template <typename T>
std::string FileOf(const std::string& dtype, const std::vector<T>& tokens) {
  return TensorFile({{"tokens", TensorOf(dtype, {std::ssize(tokens)}, tokens)}});
}

// Rows have two tokens, of a vocabulary of 200.
absl::StatusOr<JobData> Stream(const std::vector<std::string>& paths,
                               const std::string& loss = "CROSS_ENTROPY") {
  const ModelNeeds needs{.inputs = {{.name = "input_ids",
                                     .kind = InputKind::kInteger,
                                     .shape = Fixed({2}),
                                     .entries = 200}},
                         .output = Fixed({2, 200})};
  return LoadJobData(SpecOf("loss: " + loss, paths), &needs, Streaming::kAll);
}

absl::Status GatherRow(const JobData& data, int64_t row) {
  std::vector<int64_t> values(2);
  data.train->Gather(0, {&row, 1}, values.data());
  return data.train->CheckUnchanged({&row, 1});
}

TEST(RemoteStream, DecodesEveryWholeTypeAndAFloatingMask) {
  const std::string masked = TensorFile({{"tokens", TensorOf<int16_t>("I16", {3}, {7, 8, 9})},
                                         {"mask", TensorOf<float>("F32", {3}, {1, -0.0F, 0.5})}});
  const JobData data =
      Must(Stream({FileOf<uint8_t>("U8", {199, 128, 1}), FileOf<int32_t>("I32", {2, 3, 4}),
                   FileOf<uint64_t>("U64", {5, 6}), masked}));
  ASSERT_NE(data.train->remote(), nullptr);
  EXPECT_THAT(IntegersOf(*data.train, 0), ElementsAre(199, 128, 2, 3, 5, 6, 7, 8));
  EXPECT_THAT(IntegersOf(*data.train, 1), ElementsAre(128, 1, 3, 4, 6, -100, -100, 9));
  EXPECT_THAT(data.train->CheckUnchanged({}), IsOk());
}

TEST(RemoteStream, NamesABadTokenWhenItsRowIsGatheredAndNoSooner) {
  for (const int8_t bad : {int8_t{-1}, int8_t{-100}}) {
    const std::string path = FileOf<int8_t>("I8", {1, 2, 3, 4, bad});
    const JobData data = Must(Stream({path}));
    data.train->remote()->Prefetch(std::vector<int64_t>{0, 1});
    EXPECT_THAT(GatherRow(data, 0), IsOk());
    EXPECT_THAT(GatherRow(data, 1), FailsWith(absl::StrCat(path, ": token 4 (from 0): ", bad)));
    data.train->remote()->WaitWith(nullptr);
    EXPECT_TRUE(absl::IsInvalidArgument(data.train->CheckUnchanged({})));
  }
  EXPECT_THAT(GatherRow(Must(Stream({FileOf<uint16_t>("U16", {200, 1})})), 0),
              FailsWith("token 0 (from 0): 200 is not"));
}

TEST(RemoteStream, NoticesAFileThatHasChanged) {
  const std::string path = FileOf<uint8_t>("U8", {1, 2, 3, 4, 5});
  const JobData data = Must(Stream({path}));
  EXPECT_EQ(Must(Stream({path})).crc32c, data.crc32c);
  EXPECT_THAT(GatherRow(data, 0), IsOk());
  std::ofstream(path, std::ios::app) << ' ';
  // The cache still has this row as it was.
  EXPECT_THAT(GatherRow(data, 0), IsOk());
  EXPECT_THAT(GatherRow(data, 1), FailsWith(path + ": was changed"));
  EXPECT_NE(Must(Stream({path})).crc32c, data.crc32c);
}

TEST(RemoteStream, RefusesByTheHeaders) {
  const std::string good = FileOf<uint8_t>("U8", {1, 2, 3});
  EXPECT_THAT(Stream({good, FileOf<float>("F32", {1, 2})}), FailsWith("type F32"));
  EXPECT_THAT(Stream({good, good + ".safetensors"}), FailsWith("no such file"));
  const TestTensor ones = TensorOf<uint8_t>("U8", {3}, {1, 1, 1});
  EXPECT_THAT(Stream({good, TensorFile({{"x", ones}})}), FailsWith("no tensor named tokens"));
  EXPECT_THAT(Stream({TensorFile({{"tokens", ones}, {"mask", ones}})}, "MODEL"),
              FailsWith("takes no labels"));
}

}  // namespace
}  // namespace muster::remote
