#include <filesystem>
#include <string>

#include <absl/strings/str_format.h>
#include <gmock/gmock.h>

#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster::mixes {
namespace {

using testing::ElementsAre;

std::string FileOf(const std::vector<float>& values) {
  const TestTensor tensor = TensorOf("F32", {std::ssize(values)}, values);
  return TensorFile(tensor, tensor);
}

absl::StatusOr<JobData> LoadMix(const std::string& first, const std::string& second,
                                const std::string& more = "") {
  return Load(absl::StrFormat("loss: MSE data { mix { train: '%s' } mix { train: '%s' } %s }",
                              first, second, more),
              {});
}

TEST(MixData, IsOneDataSetInWhichASourceMayBeAFolder) {
  const std::string folder = ScratchFolder();
  std::filesystem::rename(FileOf({3}), folder + "/part-10.safetensors");
  std::filesystem::rename(FileOf({1, 2}), folder + "/part-9.safetensors");
  const JobData data = Must(LoadMix(folder, FileOf({4, 5})));
  EXPECT_THAT(Inputs(data), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(data.rows_per_file, ElementsAre(3, 2));

  std::filesystem::rename(ScratchFile("more.csv", ""), folder + "/more.csv");
  EXPECT_THAT(LoadMix(folder, FileOf({4})), FailsWith("holds more.csv beside its safetensors"));
}

TEST(MixData, CountsOnlyTheRowsThatAreNotHeldOut) {
  const JobData data = Must(LoadMix(FileOf(std::vector<float>(30, 1)),
                                    FileOf(std::vector<float>(20, 2)), "validation_fraction: 0.2"));
  const std::vector<float> inputs = Inputs(data);
  EXPECT_EQ(inputs.size(), 40);
  EXPECT_THAT(data.rows_per_file,
              ElementsAre(std::ranges::count(inputs, 1), std::ranges::count(inputs, 2)));
}

TEST(MixData, RefusesSourcesThatCannotBeDrawnFrom) {
  EXPECT_THAT(LoadMix(FileOf({1, 2, 3}), FileOf({4, 5}), "partitions: 3"),
              FailsWith("data.mix.1: has fewer training rows, 2, than the 3 partitions"));
  const std::string wide =
      TensorFile(TensorOf<float>("F32", {1, 2}, {1, 2}), TensorOf<float>("F32", {1}, {1}));
  EXPECT_THAT(LoadMix(FileOf({1}), wide), FailsWith("the same shape"));
}

}  // namespace
}  // namespace muster::mixes
