#pragma once

#include <map>
#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "server/core/context.h"
#include "server/output/step_log.h"
#include "server/tensorboard/event_log.h"

namespace muster {

// Creates the output and the job's work folder in it, before the job exists.
absl::Status ClaimOutput(const v1::JobSpec& spec, const std::string& job_uid);
// Undoes that, and removes what the job has left unfinished.
absl::Status ReleaseOutput(const v1::JobSpec& spec, const std::string& job_uid);
// Whether the final model in the job's output is this job's, and not a later run's.
absl::StatusOr<bool> OwnsResult(const v1::Job& job);

// Whether a task at most adds lines to the logs.
bool OnlyLogs(const OutputTask& task);

// Carries out the core's tasks. One caller at a time.
class OutputWriter {
 public:
  absl::Status Run(const OutputTask& task);
  // For tasks of one job that only log. Writes each file once.
  absl::Status RunTogether(std::span<const OutputTask> tasks);

 private:
  struct Logs {
    StepLog metrics;
    StepLog validation;
    EventLog events;
    // A later one of the same step replaces it.
    StepLog::Line last_validation{};
  };

  Logs& LogsOf(const OutputTask& task);
  absl::Status LogValidations(const OutputTask& task, std::span<const v1::Validation> validations);
  absl::Status SettleLogs(const OutputTask& task);
  absl::Status Do(const OutputTask& task, const OutputTask::Rewind& rewind);
  absl::Status Do(const OutputTask& task, const OutputTask::Log& log);
  absl::Status Do(const OutputTask& task, const OutputTask::Handle& handle);
  absl::Status Do(const OutputTask& task, const OutputTask::Publish& publish);
  absl::Status Do(const OutputTask& task, const OutputTask::Close& close);

  std::map<std::string, Logs> logs_;  // By job uid.
};

}  // namespace muster
