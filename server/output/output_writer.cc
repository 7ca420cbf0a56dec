#include "server/output/output_writer.h"

#include <vector>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/earlier_run.h"
#include "server/output/output_claim.h"
#include "server/output/output_json.h"

namespace muster {
namespace {

constexpr int64_t kMaxSummaryBytes = 16 << 20;

absl::Status Commit(const OutputTask& task, const protocol::v1::WrittenCheckpoint& written) {
  if (written.manifest().job_uid() != task.job_uid)
    return Invalid("the checkpoint is another job's");
  return CommitCheckpoint(task.spec.output(), written, task.spec.checkpoint());
}

}  // namespace

absl::StatusOr<bool> OwnsResult(const v1::Job& job) {
  const auto text = ReadFile(JoinPath(job.spec().output(), layout::kSummary), kMaxSummaryBytes);
  if (IsStoreFailure(job.spec().output(), text.status())) return text.status();
  return text.ok() && text->find(job.uid()) != std::string::npos;
}

bool OnlyLogs(const OutputTask& task) {
  const auto* handle = std::get_if<OutputTask::Handle>(&task.work);
  return handle != nullptr ? !handle->note.has_checkpoint()
                           : std::holds_alternative<OutputTask::Log>(task.work);
}

absl::Status OutputWriter::Run(std::span<const OutputTask> tasks) {
  const OutputTask& task = tasks.front();
  if (OnlyLogs(task)) return Log(tasks);
  if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work))
    return Commit(task, handle->note.checkpoint());
  if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work))
    return Rewind(task, *rewind);
  if (const auto* publish = std::get_if<OutputTask::Publish>(&task.work))
    return Publish(task, *publish);
  return Close(task);
}

OutputWriter::Logs& OutputWriter::LogsOf(const OutputTask& task) {
  const std::string& output = task.spec.output();
  return logs_
      .try_emplace(task.job_uid, StepLog(JoinPath(output, layout::kMetrics)),
                   StepLog(JoinPath(output, layout::kValidation)), EventLog(output, task.job_uid))
      .first->second;
}

absl::Status OutputWriter::SettleLogs(const OutputTask& task) {
  MUSTER_RETURN_IF_ERROR(LogsOf(task).metrics.Settle());
  // The result does not depend on them.
  LogsOf(task).events.Flush().IgnoreError();
  return LogsOf(task).validation.Settle();
}

absl::Status OutputWriter::Rewind(const OutputTask& task, const OutputTask::Rewind& rewind) {
  if (rewind.first) MUSTER_RETURN_IF_ERROR(ClearOutput(task.spec));
  absl::Status status = AbandonLaterCheckpoints(task.spec.output(), rewind.step);
  // Each log must hear of it, even if it can comply only later.
  Logs& logs = LogsOf(task);
  if (logs.last_validation.step > rewind.step) logs.last_validation = {};
  status.Update(logs.metrics.Rewind(rewind.step));
  status.Update(logs.validation.Rewind(rewind.step));
  status.Update(logs.events.Rewind(rewind.step));
  MUSTER_RETURN_IF_ERROR(status);
  // The file exists from the start, for those who follow it.
  return logs.metrics.Append({});
}

absl::Status OutputWriter::Log(std::span<const OutputTask> tasks) {
  std::vector<protocol::v1::StepMetrics> metrics;
  std::vector<v1::Validation> validations;
  for (const OutputTask& task : tasks) {
    if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
      metrics.insert(metrics.end(), log->metrics.begin(), log->metrics.end());
    } else if (const auto& note = std::get<OutputTask::Handle>(task.work).note;
               note.has_validation()) {
      validations.push_back(note.validation());
    }
  }
  absl::Status status;
  if (!metrics.empty()) status.Update(LogMetrics(tasks.front(), metrics));
  if (!validations.empty()) status.Update(LogValidations(tasks.front(), validations));
  return status;
}

absl::Status OutputWriter::LogMetrics(const OutputTask& task,
                                      std::span<const protocol::v1::StepMetrics> metrics) {
  std::vector<StepLog::Line> lines;
  lines.reserve(metrics.size());
  for (const protocol::v1::StepMetrics& step : metrics) lines.push_back(MetricsLine(step));
  absl::Status status = LogsOf(task).metrics.Append(lines);
  status.Update(LogsOf(task).events.Append(metrics));
  return status;
}

absl::Status OutputWriter::LogValidations(const OutputTask& task,
                                          std::span<const v1::Validation> validations) {
  Logs& logs = LogsOf(task);
  absl::Status status;
  std::vector<StepLog::Line> lines;
  for (const v1::Validation& validation : validations) {
    const StepLog::Line line = ValidationLine(validation);
    if (line.step == logs.last_validation.step && line.json != logs.last_validation.json) {
      std::erase_if(lines, [&](const StepLog::Line& other) { return other.step == line.step; });
      status.Update(logs.validation.Rewind(line.step - 1));
    }
    if (line.step >= logs.last_validation.step) logs.last_validation = line;
    lines.push_back(line);
  }
  status.Update(logs.validation.Append(lines));
  status.Update(logs.events.Append(validations));
  return status;
}

absl::Status OutputWriter::Publish(const OutputTask& task, const OutputTask::Publish& publish) {
  const std::string& output = task.spec.output();
  MUSTER_RETURN_IF_ERROR(SettleLogs(task));
  for (const std::string_view name : layout::kResultFiles) {
    // A file that is not there was moved before a restart, or was not asked for.
    const std::string staged = JoinPath(JoinPath(output, publish.folder), name);
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(staged));
    if (facts.exists()) MUSTER_RETURN_IF_ERROR(Move(staged, JoinPath(output, name)));
  }
  MUSTER_RETURN_IF_ERROR(OpenFile(JoinPath(output, layout::kModel)).status());
  MUSTER_ASSIGN_OR_RETURN(const auto best, FindBestCheckpoint(output, task.spec.checkpoint()));
  MUSTER_RETURN_IF_ERROR(
      WriteFile(JoinPath(output, layout::kSummary), SummaryText(publish.job, best)));
  // Once released, the output may be another job's.
  logs_.erase(task.job_uid);
  // Whoever sees the job succeed should find the output tidy. Close tries again.
  ReleaseOutput(output, task.job_uid).IgnoreError();
  return absl::OkStatus();
}

absl::Status OutputWriter::Close(const OutputTask& task) {
  const bool is_claimed = IsFolder(JoinPath(task.spec.output(), layout::WorkFolder(task.job_uid)));
  absl::Status status = is_claimed ? SettleLogs(task) : absl::OkStatus();
  logs_.erase(task.job_uid);
  status.Update(ReleaseOutput(task.spec.output(), task.job_uid));
  return status;
}

}  // namespace muster
