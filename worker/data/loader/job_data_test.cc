#include "worker/data/loader/job_data.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

#include <absl/crc/crc32c.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>

#include "common/base/random.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "worker/data/testing/test_tables.h"

namespace muster {
namespace {

constexpr int64_t kRows = 12;

// Two features and a class in each row.
struct Sample {
  std::vector<double> x;
  std::vector<int64_t> y;
};

Sample RandomSample(Random& random) {
  Sample sample;
  for (int64_t row = 0; row < kRows; ++row) {
    sample.x.push_back((random.Uniform() - 0.5) * 1e6);
    sample.x.push_back(static_cast<double>(random.Below(100)) / 4);
    sample.y.push_back(static_cast<int64_t>(random.Below(3)));
  }
  return sample;
}

std::string Exactly(double value) { return absl::StrFormat("%.17g", value); }

std::string AsParquet(const Sample& sample) {
  std::vector<std::string> a;
  std::vector<std::string> b;
  std::vector<std::string> y;
  for (int64_t row = 0; row < kRows; ++row) {
    a.push_back(Exactly(sample.x[2 * row]));
    b.push_back(Exactly(sample.x[(2 * row) + 1]));
    y.push_back(absl::StrCat(sample.y[row]));
  }
  return ParquetFile(
      {ColumnOf("y", "int64", y), ColumnOf("a", "double", a), ColumnOf("b", "float", b)});
}

std::string AsRandomCsv(const Sample& sample, Random& random) {
  const auto pick = [&](const std::vector<std::string>& choices) {
    return choices[random.Below(choices.size())];
  };
  const std::string delimiter = pick({",", ";", "\t", "|"});
  const std::string newline = pick({"\n", "\r\n", "\r"});
  const std::string line_end = pick({"", delimiter, delimiter + delimiter}) + newline;
  const char decimal = pick({".", ","}).front();
  const auto line = [&](std::vector<std::string> cells) {
    for (std::string& cell : cells) {
      std::ranges::replace(cell, '.', decimal);
      const bool needs_quotes = cell.find(delimiter) != std::string::npos;
      const std::string quote = needs_quotes ? "\"" : pick({"", "\""});
      cell = absl::StrCat(quote, pick({"", " "}), cell, quote);
    }
    return absl::StrJoin(cells, delimiter) + line_end;
  };
  std::string text = pick({"", "\ufeff"});
  text += pick({"", "sep=" + delimiter + newline});
  text += pick({"", "Results, May; draft" + newline, line({"Results", "", ""})});
  const std::string header = line({"a", "b", pick({"y", "Y"})});
  text += header;
  for (int64_t row = 0; row < kRows; ++row) {
    text += line({Exactly(sample.x[2 * row]), Exactly(sample.x[(2 * row) + 1]),
                  absl::StrCat(sample.y[row], pick({"", ".0"}))});
    text += pick({"", "", "", newline, line({"", "", ""}), header});
  }
  return text + pick({"", line({"Total", "1", "2"})});
}

void ExpectSame(const absl::StatusOr<JobData>& actual, const JobData& expected) {
  ASSERT_THAT(actual, IsOk());
  EXPECT_EQ(actual->crc32c, expected.crc32c);
  EXPECT_EQ(Inputs(*actual), Inputs(expected));
  EXPECT_EQ(Classes(*actual->train), Classes(*expected.train));
  EXPECT_EQ(Inputs(*actual->validation), Inputs(*expected.validation));
}

TEST(JobData, EverySpellingAndFormatGivesTheSameBits) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(RandomUse::kHoldOut, {seed});
    const Sample sample = RandomSample(random);
    const std::string start =
        absl::StrCat("loss: CROSS_ENTROPY seed: ", seed,
                     " data {validation_fraction: 0.25 standardize: ", seed % 2);
    const JobData expected = Must(Load(
        start + "}",
        {TensorFile(TensorOf("F64", {kRows, 2}, sample.x), TensorOf("I64", {kRows}, sample.y))}));
    const std::string spec = start + " label: 'y'}";
    ExpectSame(Load(spec, {AsParquet(sample)}), expected);
    for (int spelling = 0; spelling < 10; ++spelling) {
      const std::string text = AsRandomCsv(sample, random);
      SCOPED_TRACE(text);
      const std::string path =
          spelling == 0 ? ScratchFile("t.CSV.GZ", Gzipped(text)) : ScratchFile("t.txt", text);
      ExpectSame(Load(spec, {path}), expected);
    }
  }
}

TEST(JobData, ChecksumCoversInputsLabelsAndOrder) {
  const uint32_t checksum = Must(LoadCsv("a,y\n1,2\n3,4\n")).crc32c;
  for (const char* other : {"a,y\n1,2\n5,4\n", "a,y\n1,2\n3,5\n", "a,y\n3,4\n1,2\n"}) {
    EXPECT_NE(Must(LoadCsv(other)).crc32c, checksum) << other;
  }
}

TEST(JobData, ChecksumIsThatOfTheRowsBytes) {
  const std::string bytes =
      TensorOf<float>("", {}, {1, 2}).bytes + TensorOf<int64_t>("", {}, {1}).bytes +
      TensorOf<float>("", {}, {3, 4}).bytes + TensorOf<int64_t>("", {}, {0}).bytes;
  EXPECT_EQ(Must(LoadCsv("a,b,y\n1,2,1\n3,4,0\n", "", "CROSS_ENTROPY")).crc32c,
            static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

TEST(JobData, NewDataNeedsLabelsOnlyToBeEvaluated) {
  const TestTensor pair = TensorOf<float>("F32", {2}, {1, 5});
  const std::string table = ScratchFile("t.csv", "y,a\n1,1\n5,5\n");
  const std::string bare_table = ScratchFile("t.csv", "a\n1\n5\n");
  for (const auto& [data, full, bare] : {std::tuple{"label: 'y'", table, bare_table},
                                         {"", TensorFile(pair, pair), TensorFile({{"x", pair}})}}) {
    const v1::JobSpec spec =
        SpecOf(absl::StrCat("loss: MSE data {standardize: true ", data, "}"), {full});
    stored::v1::Preprocessing saved = Must(LoadJobData(spec, nullptr)).preprocessing;
    EXPECT_THAT(Targets(*Must(LoadNewData(full, spec, nullptr, saved, true)).train),
                testing::ElementsAre(-1, 1));
    EXPECT_THAT(LoadNewData(bare, spec, nullptr, saved, true), FailsWith("has no"));
    for (const std::string& path : {full, bare}) {
      const JobData unlabelled = Must(LoadNewData(path, spec, nullptr, saved, false));
      EXPECT_EQ(unlabelled.train->fields().size(), 1);
      EXPECT_THAT(Inputs(unlabelled), testing::ElementsAre(-1, 1));
      EXPECT_THAT(unlabelled.notices, testing::IsEmpty());
    }
    *saved.add_features() = saved.features(0);
    EXPECT_THAT(LoadNewData(full, spec, nullptr, saved, true), FailsWith("its widths disagree"));
  }
}

}  // namespace
}  // namespace muster
