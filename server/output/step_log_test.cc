#include "server/output/step_log.h"

#include <absl/strings/str_cat.h>

#include "common/storage/files.h"
#include "common/storage/roots.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

std::vector<StepLog::Line> Lines(std::initializer_list<int64_t> steps) {
  std::vector<StepLog::Line> lines;
  for (const int64_t step : steps) lines.push_back({step, absl::StrCat(R"({"step":)", step, "}")});
  return lines;
}

std::string Text(std::initializer_list<int64_t> steps) {
  std::string text;
  for (const StepLog::Line& line : Lines(steps)) text += line.json + "\n";
  return text;
}

std::string Read(const std::string& path) { return Must(ReadFile(path, 1 << 20)); }

TEST(StepLog, KeepsOneLineForEachStepAcrossRestarts) {
  const std::string path = ScratchFolder() + "/log";
  ASSERT_THAT(StepLog(path).Append(Lines({1, 2, 2})), IsOk());
  ASSERT_THAT(StepLog(path).Append(Lines({1, 2, 10})), IsOk());
  EXPECT_EQ(Read(path), Text({1, 2, 10}));
}

TEST(StepLog, RewindsToAnyStep) {
  const std::string path = ScratchFile("log", Text({10, 20, 30}));
  StepLog log(path);
  ASSERT_THAT(log.Rewind(25), IsOk());
  ASSERT_THAT(log.Append(Lines({26})), IsOk());
  EXPECT_EQ(Read(path), Text({10, 20, 26}));
  ASSERT_THAT(log.Rewind(0), IsOk());
  EXPECT_EQ(Read(path), "");
}

TEST(StepLog, SettlingMakesACutThatHadFailed) {
  const std::string path = ScratchFile("log", Text({1, 2}));
  StepLog log(path);
  ASSERT_THAT(KeepToRoots({"me", {}, {ScratchFolder() + "/elsewhere"}}), IsOk());
  EXPECT_THAT(log.Rewind(1), FailsWith("--output-root"));
  ASSERT_THAT(KeepToRoots({}), IsOk());
  ASSERT_THAT(log.Settle(), IsOk());
  EXPECT_EQ(Read(path), Text({1}));
}

TEST(StepLog, RewindsFarInALongFileWithALongLine) {
  std::string kept = Text({1});
  absl::StrAppend(&kept, R"({"step":2,"wide":")", std::string(300'000, 'x'), "\"}\n");
  std::string whole = kept;
  for (int64_t step = 3; step < 50'000; ++step) whole += Text({step});
  const std::string path = ScratchFile("log", whole);
  ASSERT_THAT(StepLog(path).Rewind(2), IsOk());
  EXPECT_TRUE(Read(path) == kept);
}

TEST(StepLog, MendsAFileTornAtAnyByte) {
  const std::string whole = Text({9, 10, 11});
  for (size_t size = 0; size <= whole.size(); ++size) {
    const std::string path = ScratchFile("log", whole.substr(0, size));
    ASSERT_THAT(StepLog(path).Append(Lines({9, 10, 11})), IsOk());
    EXPECT_EQ(Read(path), whole) << size;
  }
}

}  // namespace
}  // namespace muster
