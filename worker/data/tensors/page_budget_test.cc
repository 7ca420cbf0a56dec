#include "worker/data/tensors/page_budget.h"

#include <filesystem>
#include <fstream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>

#include "common/base/random.h"
#include "common/formats/safetensors.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

constexpr int64_t kBudget = PageBudget::kBytes;
constexpr int64_t kDataBytes = 6 * kBudget;
constexpr int64_t kWidth = 256;
constexpr int64_t kShortWidth = 128;

int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

int64_t ResetPeak() {
  std::ofstream("/proc/self/clear_refs") << "5";
  return PeakResidentBytes();
}

// All zeros, and sparse, so that it takes no time to write.
std::string LargeFile(const std::vector<TensorInfo>& tensors) {
  std::string path = ScratchFile("t.safetensors", SafetensorsHeader(tensors, {}));
  uintmax_t size = std::filesystem::file_size(path);
  for (const TensorInfo& tensor : tensors) size += tensor.size_bytes;
  std::filesystem::resize_file(path, size);
  return path;
}

void GatherAtRandom(const Dataset& examples, uint64_t seed) {
  Random random(RandomUse::kHoldOut, {seed});
  std::vector<int64_t> values(kWidth);
  for (int i = 0; i < 10'000; ++i) {
    const auto row = static_cast<int64_t>(random.Below(examples.rows()));
    for (const size_t field : {0, 1}) examples.Gather(field, {&row, 1}, values.data());
  }
}

void ExpectFlatMemory(const std::string& spec, const std::vector<std::string>& paths,
                      const ModelNeeds* needs) {
  const int64_t before = ResetPeak();
  ASSERT_GT(before, 0);
  const JobData data = Must(Load(spec, paths, {}, needs));
  std::thread other([&] { GatherAtRandom(*data.train, 1); });
  GatherAtRandom(*data.train, 2);
  other.join();
  // Two tensors have a budget each.
  EXPECT_LT(PeakResidentBytes() - before, 5 * kBudget / 2);
  for (const std::string& path : paths) std::filesystem::remove(path);
}

TEST(PageBudget, BoundsATokenStream) {
  const ModelNeeds needs{.inputs = {{.name = "ids",
                                     .kind = InputKind::kInteger,
                                     .shape = Fixed({kWidth}),
                                     .entries = 9}},
                         .output = Fixed({kWidth, 9})};
  ExpectFlatMemory("loss: CROSS_ENTROPY",
                   {LargeFile({{"tokens", "U16", {kDataBytes / 2}, kDataBytes}})}, &needs);
}

std::string FileOfRows(int64_t bytes, int64_t width = kWidth) {
  const int64_t rows = bytes / 4 / width;
  return LargeFile({{"x", "F32", {rows, width}, bytes}, {"y", "I64", {rows}, 8 * rows}});
}

TEST(PageBudget, BoundsNamedTensors) {
  const ModelNeeds needs{.inputs = {{.name = "x", .shape = Fixed({kWidth})}}, .output = Fixed({2})};
  ExpectFlatMemory("loss: CROSS_ENTROPY data {validation_fraction: 0.1}", {FileOfRows(kDataBytes)},
                   &needs);
}

TEST(PageBudget, GathersTheSameValuesInAnyOrder) {
  for (const int64_t width : {kWidth, kShortWidth}) {
    const std::string path = FileOfRows(2 * kBudget, width);
    const std::vector<int64_t> rows = {90'000, 7, 8, 9, 50'000, 0, 2 * kBudget / 4 / width - 1};
    const int64_t offset = Must(Must(SafetensorsFile::Open(path)).Find("x")).offset;
    std::vector<float> expected(rows.size() * width);
    std::iota(expected.begin(), expected.end(), 1);
    std::fstream file(path);
    for (size_t i = 0; i < rows.size(); ++i) {
      file.seekp(offset + (rows[i] * width * 4));
      file.write(reinterpret_cast<const char*>(&expected[i * width]), width * 4);
    }
    file.close();
    std::vector<float> values(expected.size());
    Must(Load("loss: MSE", {path}, {}, nullptr)).train->Gather(0, rows, values.data());
    EXPECT_EQ(values, expected) << width;
    std::filesystem::remove(path);
  }
}

TEST(PageBudget, KeepsShortRowsOnlyIfTheyAreShuffled) {
  constexpr int64_t kBatch = 64;
  const std::string path = FileOfRows(4 * kBudget, kShortWidth);
  const int64_t before = ResetPeak();
  const JobData data = Must(Load("loss: MSE", {path}, {}, nullptr));
  std::vector<int64_t> order = RowList(data.train->rows()).ToVector();
  const auto peak_of_epoch = [&] {
    std::vector<float> values(kBatch * kShortWidth);
    for (size_t first = 0; first < order.size(); first += kBatch) {
      data.train->Gather(0, std::span(order).subspan(first, kBatch), values.data());
    }
    return PeakResidentBytes() - before;
  };
  EXPECT_LT(peak_of_epoch(), 5 * kBudget / 2);
  Random(RandomUse::kRowOrder, {0}).Shuffle(order);
  EXPECT_GT(peak_of_epoch(), 7 * kBudget / 2);
  std::filesystem::remove(path);
}

TEST(PageBudget, BoundsManySmallFilesOfABuiltInModel) {
  std::vector<std::string> paths(96);
  for (std::string& path : paths) path = FileOfRows(kDataBytes / std::ssize(paths));
  ExpectFlatMemory("loss: MSE", paths, nullptr);
}

}  // namespace
}  // namespace muster
