#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "muster/protocol/v1/session.pb.h"
#include "server/output/step_log.h"
#include "server/tensorboard/event_log.h"

namespace muster {

// One job's metrics.jsonl, validation.jsonl and TensorBoard files. Changes wait in memory until a
// call of Write has made them.
class JobLogs {
 public:
  JobLogs(const std::string& output, const std::string& job_uid);

  void Add(std::span<const protocol::v1::StepMetrics> metrics);
  // A validation replaces an earlier one of the same step.
  void Add(const v1::Validation& validation);
  // Forgets the lines after `step`.
  void Rewind(int64_t step);

  // Nothing depends on the TensorBoard files, so their error goes to `notice` and is not returned.
  absl::Status Write(std::string& notice);
  // Like Write, but also leaves no line in a file's tail (see common/storage/tail.h).
  absl::Status Settle(std::string& notice);

 private:
  absl::Status WriteValidations();

  StepLog metrics_;
  StepLog validation_;
  EventLog events_;
  std::optional<int64_t> new_end_;
  std::vector<protocol::v1::StepMetrics> new_metrics_;
  std::vector<v1::Validation> new_validations_;
  StepLog::Line last_validation_{};
};

}  // namespace muster
