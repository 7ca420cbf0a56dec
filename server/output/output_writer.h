#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "server/core/context.h"
#include "server/output/job_logs.h"

namespace muster {

// Whether a task at most adds lines to the logs.
bool OnlyLogs(const OutputTask& task);

// Carries out the core's tasks. One caller at a time.
class OutputWriter {
 public:
  // Jobs from before `start_time` have spent a while with no coordinator to hold their outputs.
  explicit OutputWriter(absl::Time start_time) : start_time_(start_time) {}

  // Runs one task, or several of one job that only log, for which it writes each file once.
  absl::Status Run(std::span<OutputTask> tasks);

 private:
  // What it keeps of one job between tasks.
  struct Job {
    JobLogs logs;
    // Whether another job may have taken the output, and whether one may have written there.
    bool claim_lapsed;
    bool claim_in_doubt;
    // While it is an error, lines are only kept, until a Flush.
    absl::Status log_status;
    // The checkpoints after this step are yet to be marked as abandoned.
    std::optional<int64_t> abandon_after;
  };

  // Makes sure that the output is still the job's, and marks the checkpoints that it has abandoned.
  static absl::Status Prepare(const OutputTask& task, Job& job);
  static absl::Status Log(std::span<OutputTask> tasks, Job& job);
  static absl::Status Rewind(OutputTask& task, const OutputTask::Rewind& rewind, Job& job);
  static absl::Status Commit(const OutputTask& task, const OutputTask::Handle& handle, Job& job);
  static absl::Status Publish(OutputTask& task, const OutputTask::Publish& publish, Job& job);
  static absl::Status Close(OutputTask& task, const OutputTask::Close& close, Job& job);

  absl::Time start_time_;
  std::map<std::string, Job> jobs_;  // By uid.
};

}  // namespace muster
