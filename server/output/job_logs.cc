#include "server/output/job_logs.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "server/output/output_json.h"

namespace muster {

JobLogs::JobLogs(const std::string& output, const std::string& job_uid)
    : metrics_(JoinPath(output, layout::kMetrics)),
      validation_(JoinPath(output, layout::kValidation)),
      events_(output, job_uid) {}

void JobLogs::Add(std::span<const protocol::v1::StepMetrics> metrics) {
  for (const protocol::v1::StepMetrics& line : metrics) {
    // When a generation ends, every worker sends the same lines.
    if (new_metrics_.empty() || line.step() > new_metrics_.back().step()) {
      new_metrics_.push_back(line);
    }
  }
}

void JobLogs::Add(const v1::Validation& validation) {
  if (new_validations_.empty() || validation.step() > new_validations_.back().step()) {
    new_validations_.push_back(validation);
  } else if (validation.step() == new_validations_.back().step()) {
    new_validations_.back() = validation;
  }
}

void JobLogs::Rewind(int64_t step) {
  const auto is_later = [&](const auto& line) { return line.step() > step; };
  std::erase_if(new_metrics_, is_later);
  std::erase_if(new_validations_, is_later);
  if (last_validation_.step > step) last_validation_ = {};
  new_end_ = std::min(step, new_end_.value_or(step));
}

absl::Status JobLogs::Write(std::string& notice) {
  absl::Status events;
  if (new_end_) {
    MUSTER_RETURN_IF_ERROR(metrics_.Rewind(*new_end_));
    MUSTER_RETURN_IF_ERROR(validation_.Rewind(*new_end_));
    // The file exists from the start, for those who follow it.
    MUSTER_RETURN_IF_ERROR(metrics_.Append({}));
    events.Update(events_.Rewind(*std::exchange(new_end_, std::nullopt)));
  }
  if (!new_metrics_.empty()) {
    std::vector<StepLog::Line> lines(new_metrics_.size());
    std::ranges::transform(new_metrics_, lines.begin(), MetricsLine);
    MUSTER_RETURN_IF_ERROR(metrics_.Append(lines));
    events.Update(events_.Append(std::exchange(new_metrics_, {})));
  }
  if (!new_validations_.empty()) {
    MUSTER_RETURN_IF_ERROR(WriteValidations());
    events.Update(events_.Append(std::exchange(new_validations_, {})));
  }
  if (!events.ok()) notice = absl::StrCat("metrics cannot be written: ", events.message());
  return absl::OkStatus();
}

absl::Status JobLogs::WriteValidations() {
  std::vector<StepLog::Line> lines(new_validations_.size());
  std::ranges::transform(new_validations_, lines.begin(), ValidationLine);
  const auto again = std::ranges::find(lines, last_validation_.step, &StepLog::Line::step);
  if (again != lines.end() && again->json != last_validation_.json) {
    MUSTER_RETURN_IF_ERROR(validation_.Rewind(again->step - 1));
  }
  MUSTER_RETURN_IF_ERROR(validation_.Append(lines));
  if (lines.back().step >= last_validation_.step) last_validation_ = lines.back();
  return absl::OkStatus();
}

absl::Status JobLogs::Settle(std::string& notice) {
  MUSTER_RETURN_IF_ERROR(Write(notice));
  MUSTER_RETURN_IF_ERROR(metrics_.Settle());
  events_.Flush().IgnoreError();
  return validation_.Settle();
}

}  // namespace muster
