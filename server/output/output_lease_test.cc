// A lease needs only files and their times, so a disk stands in for the store, and a test can age
// one.
#include "server/output/output_lease.h"

#include <chrono>
#include <filesystem>

#include <gmock/gmock.h>

#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/testing/scratch.h"
#include "common/testing/status_matchers.h"

namespace muster {
namespace {

class OutputLeaseTest : public testing::Test {
 protected:
  std::string FolderOf(const std::string& job_uid) const {
    return JoinPath(output, layout::WorkFolder(job_uid));
  }

  absl::Status Take(const std::string& job_uid) const {
    std::filesystem::create_directory(FolderOf(job_uid));
    const absl::Status status = TakeLease(output, job_uid);
    StopRenewingLease(job_uid);
    return status;
  }

  void SetAge(const std::string& job_uid, int seconds) const {
    std::filesystem::last_write_time(
        JoinPath(FolderOf(job_uid), "lease"),
        std::filesystem::file_time_type::clock::now() - std::chrono::seconds(seconds));
  }

  const std::string output = ScratchFolder();
};

TEST_F(OutputLeaseTest, KeepsOthersOutUntilItRunsOut) {
  ASSERT_THAT(Take("first"), IsOk());
  SetAge("first", 20);
  EXPECT_THAT(Take("second"), FailsWith("another job is using"));
  EXPECT_FALSE(Exists(FolderOf("second")));
  SetAge("first", 31);
  EXPECT_THAT(Take("second"), IsOk());
}

TEST_F(OutputLeaseTest, CountsAgainOnceItIsRenewed) {
  ASSERT_THAT(Take("first"), IsOk());
  SetAge("first", 3600);
  RenewLease(output, "first");
  StopRenewingLease("first");
  EXPECT_THAT(Take("second"), FailsWith("another job is using"));
}

}  // namespace
}  // namespace muster
