#include "server/tensorboard/event_log.h"

#include <filesystem>

#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"
#include "muster/stored/v1/tensorboard.pb.h"
#include "server/tensorboard/records.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

std::vector<protocol::v1::StepMetrics> Steps(int64_t first, int64_t last) {
  std::vector<protocol::v1::StepMetrics> lines;
  for (int64_t step = first; step <= last; ++step) lines.emplace_back().set_step(step);
  return lines;
}

// The steps of the whole records with scalars. A start is its step, negated.
std::vector<int64_t> Written(const std::string& output) {
  std::vector<int64_t> steps;
  for (const std::string& path : Must(EventFiles(output))) {
    const std::string content = Must(ReadFile(path, 1 << 30));
    std::string_view rest = content;
    while (const auto record = TakeRecord(rest)) {
      stored::v1::TensorBoardEvent event;
      EXPECT_TRUE(event.ParseFromString(*record));
      if (event.step() > 0) steps.push_back(event.has_session() ? -event.step() : event.step());
    }
  }
  return steps;
}

TEST(EventLog, RemembersItsStepsAndRewindsAcrossRestarts) {
  const std::string output = ScratchFolder();
  ASSERT_THAT(EventLog(output, "uid").Rewind(0), IsOk());
  EXPECT_THAT(Written(output), IsEmpty());
  ASSERT_THAT(EventLog(output, "uid").Append(Steps(1, 2)), IsOk());
  ASSERT_THAT(EventLog(output, "uid").Append(Steps(2, 3)), IsOk());
  ASSERT_THAT(EventLog(output, "uid").Rewind(1), IsOk());
  ASSERT_THAT(EventLog(output, "uid").Append(Steps(1, 2)), IsOk());
  EXPECT_THAT(Written(output), ElementsAre(1, 2, 3, -2, 2));
  EXPECT_THAT(Must(EventFiles(output)), SizeIs(1));
}

TEST(EventLog, GoesOnInANewFileAfterATornRecord) {
  for (const int missing : {1, 4, 20, 80}) {
    const std::string output = ScratchFolder();
    ASSERT_THAT(EventLog(output, "uid").Append(Steps(1, 2)), IsOk());
    const std::string path = Must(EventFiles(output)).front();
    std::filesystem::resize_file(path, std::filesystem::file_size(path) - missing);
    ASSERT_THAT(EventLog(output, "uid").Append(Steps(1, 3)), IsOk());
    EXPECT_THAT(Written(output), ElementsAre(1, 2, 3));
    EXPECT_THAT(Must(EventFiles(output)), SizeIs(2));
  }
}

TEST(EventLog, CatchesUpAfterAnError) {
  const std::string output = ScratchFolder();
  ASSERT_THAT(WriteFile(JoinPath(output, "tensorboard"), "in the way"), IsOk());
  EventLog log(output, "uid");
  EXPECT_FALSE(log.Append(Steps(1, 2)).ok());
  EXPECT_FALSE(log.Rewind(1).ok());
  ASSERT_THAT(Remove(JoinPath(output, "tensorboard")), IsOk());
  ASSERT_THAT(log.Append(Steps(2, 2)), IsOk());
  EXPECT_THAT(Written(output), ElementsAre(1, 2, -2, 2));
}

TEST(EventLog, FollowsAFullFileWithANewOne) {
  const std::string output = ScratchFolder();
  EventLog log(output, "uid");
  ASSERT_THAT(log.Append(Steps(1, 60'000)), IsOk());
  ASSERT_THAT(log.Append(Steps(60'000, 60'001)), IsOk());
  EXPECT_THAT(Written(output), SizeIs(60'001));
  EXPECT_THAT(Must(EventFiles(output)), SizeIs(2));
}

}  // namespace
}  // namespace muster
