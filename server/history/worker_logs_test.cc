#include "server/history/worker_logs.h"

#include <fstream>

#include <gtest/gtest.h>

#include "common/testing/scratch.h"

namespace muster {
namespace {

std::vector<WorkerLines> LinesFrom(int64_t first, int64_t count, const std::string& text,
                                   const std::string& uid = "uid") {
  WorkerLines batch{"job", uid, "worker", /*seat=*/1};
  for (int64_t number = first; number < first + count; ++number) {
    protocol::v1::LoggedLine& line = batch.lines.emplace_back();
    line.set_number(number);
    line.set_step(number);
    line.set_text(text);
  }
  return {batch};
}

v1::Job LoggedJob() {
  v1::Job job;
  job.set_name("job");
  job.set_uid("uid");
  return job;
}

TEST(WorkerLogs, HasEachLineOfTheJobOnceAndAsPlainText) {
  const std::string folder = ScratchFolder();
  WorkerLogs logs(folder);
  logs.Append(LinesFrom(1, 9, "of an earlier job", "other"));
  logs.Append(LinesFrom(1, 2, "a\n\x1b[2J\xff"));
  std::ofstream(folder + "/logs/job.jsonl", std::ios::app) << "{\"torn\n";
  logs.Append(LinesFrom(1, 3, "sent again"));
  const v1::GetJobLogResponse log = logs.Of(LoggedJob());
  ASSERT_EQ(log.entries_size(), 3);
  EXPECT_EQ(log.entries(0).message(), "a  [2J?");
  EXPECT_EQ(log.entries(2).message(), "sent again");
}

TEST(WorkerLogs, KeepsTheNewestLinesOfAFlood) {
  WorkerLogs logs(ScratchFolder());
  for (int batch = 0; batch < 100; ++batch)
    logs.Append(LinesFrom(1 + 100 * batch, 100, std::string(1000, 'x')));
  const v1::GetJobLogResponse log = logs.Of(LoggedJob());
  EXPECT_GT(log.entries_size(), 1500);
  EXPECT_LT(log.entries_size(), 4500);
  EXPECT_EQ(log.entries().rbegin()->step(), 10'000);
}

}  // namespace
}  // namespace muster
