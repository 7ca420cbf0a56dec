#pragma once

#include <map>
#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "server/core/context.h"
#include "server/output/step_log.h"
#include "server/tensorboard/event_log.h"

namespace muster {

// Whether the final model in the job's output is this job's, and not a later run's.
absl::StatusOr<bool> OwnsResult(const v1::Job& job);

// Whether a task at most adds lines to the logs.
bool OnlyLogs(const OutputTask& task);

// Carries out the core's tasks. One caller at a time.
class OutputWriter {
 public:
  // One task, or several of one job that only log, for which it writes each file once.
  absl::Status Run(std::span<const OutputTask> tasks);

 private:
  struct Logs {
    StepLog metrics;
    StepLog validation;
    EventLog events;
    // A later one of the same step replaces it.
    StepLog::Line last_validation{};
  };

  Logs& LogsOf(const OutputTask& task);
  absl::Status Log(std::span<const OutputTask> tasks);
  absl::Status LogMetrics(const OutputTask& task,
                          std::span<const protocol::v1::StepMetrics> metrics);
  absl::Status LogValidations(const OutputTask& task, std::span<const v1::Validation> validations);
  absl::Status SettleLogs(const OutputTask& task);
  absl::Status Rewind(const OutputTask& task, const OutputTask::Rewind& rewind);
  absl::Status Publish(const OutputTask& task, const OutputTask::Publish& publish);
  absl::Status Close(const OutputTask& task);

  std::map<std::string, Logs> logs_;  // By job uid.
};

}  // namespace muster
