#include "server/output/output_writer.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/proto_json.h"
#include "common/status.h"
#include "common/storage/address.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/earlier_run.h"
#include "server/output/output_lease.h"
#include "server/output/output_lock.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;

// In the work folder: the output did not exist before this job.
constexpr std::string_view kMadeOutput = "made-output";
constexpr int kSummaryVersion = 1;
constexpr int64_t kMaxSummaryBytes = 16 << 20;

Json ValidationJson(const v1::Validation& validation) {
  Json line = {{"step", validation.step()},
               {"epoch", validation.epoch()},
               {"loss", validation.loss()},
               {"accuracy", validation.has_accuracy() ? Json(validation.accuracy()) : Json()},
               {"examples", validation.examples()}};
  if (validation.has_perplexity()) line["perplexity"] = validation.perplexity();
  return line;
}

void AddUsage(const v1::Usage& usage, Json& line) {
  line["bytes_sent"] = usage.bytes_sent();
  line["compute_seconds"] = usage.compute_seconds();
  line["communicate_seconds"] = usage.communicate_seconds();
  line["wait_seconds"] = usage.wait_seconds();
}

Json MetricsJson(const protocol::v1::StepMetrics& metrics) {
  Json line = {{"step", metrics.step()},
               {"epoch", metrics.epoch()},
               {"time", metrics.time()},
               {"loss", metrics.loss()},
               {"learning_rate", metrics.learning_rate()},
               {"workers", metrics.workers()}};
  if (metrics.has_gradient_norm()) line["gradient_norm"] = metrics.gradient_norm();
  if (metrics.has_order_sum_norm()) line["order_sum_norm"] = metrics.order_sum_norm();
  if (metrics.skipped()) line["skipped"] = true;
  if (metrics.has_usage()) {
    line["round"] = metrics.round();
    AddUsage(metrics.usage(), line);
  }
  for (const int partition : metrics.partitions()) line["partitions"].push_back(partition);
  return line;
}

Json BestJson(const std::optional<BestCheckpoint>& best) {
  if (!best) return {};
  return {{"step", best->step},
          {"loss", best->loss},
          {"checkpoint", JoinPath(layout::kCheckpoints, best->folder)}};
}

Json PhasesJson(const v1::PhaseSeconds& seconds) {
  return {{"data", seconds.data()},
          {"forward_backward", seconds.forward_backward()},
          {"communication", seconds.communication()},
          {"ordering", seconds.ordering()},
          {"update", seconds.update()}};
}

Json SummaryJson(const v1::Job& job, const std::optional<BestCheckpoint>& best) {
  const v1::Progress& progress = job.progress();
  Json summary = {{"format_version", kSummaryVersion},
                  {"job", job.name()},
                  {"job_uid", job.uid()},
                  {"steps", job.step()},
                  {"skipped_steps", progress.skipped_steps()},
                  {"examples", progress.examples()},
                  {"train_seconds", progress.train_seconds()},
                  {"phase_seconds", PhasesJson(progress.phase_seconds())},
                  {"loss", progress.loss()},
                  {"validation", job.has_validation() ? ValidationJson(job.validation()) : Json()},
                  {"best", BestJson(best)}};
  if (progress.has_usage()) {
    summary["rounds"] = progress.rounds();
    AddUsage(progress.usage(), summary);
  }
  summary["spec"] = Json::parse(ToJson(job.spec()));
  return summary;
}

}  // namespace

absl::Status ClaimOutput(const v1::JobSpec& spec, const std::string& job_uid) {
  if (IsObjectAddress(spec.output())) return At("output", TakeLease(spec.output(), job_uid));
  const std::string work = JoinPath(spec.output(), layout::WorkFolder(job_uid));
  const bool is_new = !Exists(spec.output());
  absl::Status status = CreateFolders(is_new ? JoinPath(work, kMadeOutput) : work);
  if (status.ok()) status = LockOutput(spec.output(), job_uid);
  if (!status.ok()) ReleaseOutput(spec, job_uid).IgnoreError();
  return At("output", status);
}

absl::Status ReleaseOutput(const v1::JobSpec& spec, const std::string& job_uid) {
  const std::string work = JoinPath(spec.output(), layout::WorkFolder(job_uid));
  const bool made_output = !IsObjectAddress(work) && Exists(JoinPath(work, kMadeOutput));
  StopRenewingLease(job_uid);
  absl::Status status = Remove(work);
  status.Update(RemoveUnfinishedCheckpoints(spec.output(), job_uid));
  // Fails, as it should, unless the job has left nothing at all.
  if (made_output) rmdir(spec.output().c_str());
  UnlockOutput(job_uid);
  return status;
}

absl::StatusOr<bool> OwnsResult(const v1::Job& job) {
  const auto text = ReadFile(JoinPath(job.spec().output(), layout::kSummary), kMaxSummaryBytes);
  if (IsStoreFailure(job.spec().output(), text.status())) return text.status();
  return text.ok() && text->find(job.uid()) != std::string::npos;
}

absl::Status OutputWriter::Run(const OutputTask& task) {
  // After a restart, nothing renews it yet.
  if (IsObjectAddress(task.spec.output()) &&
      !std::holds_alternative<OutputTask::Publish>(task.work) &&
      !std::holds_alternative<OutputTask::Close>(task.work)) {
    RenewLease(task.spec.output(), task.job_uid);
  }
  return std::visit([&](const auto& work) { return Do(task, work); }, task.work);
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

absl::Status OutputWriter::Do(const OutputTask& task, const OutputTask::Rewind& rewind) {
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

absl::Status OutputWriter::Do(const OutputTask& task, const OutputTask::Log& log) {
  std::vector<StepLog::Line> lines;
  lines.reserve(log.metrics.size());
  for (const auto& metrics : log.metrics)
    lines.push_back({metrics.step(), MetricsJson(metrics).dump()});
  absl::Status status = LogsOf(task).metrics.Append(lines);
  status.Update(LogsOf(task).events.Append(log.metrics));
  return status;
}

absl::Status OutputWriter::Do(const OutputTask& task, const OutputTask::Handle& handle) {
  const protocol::v1::Note& note = handle.note;
  if (note.has_checkpoint()) {
    if (note.checkpoint().manifest().job_uid() != task.job_uid)
      return Invalid("the checkpoint is another job's");
    return CommitCheckpoint(task.spec.output(), note.checkpoint(), task.spec.checkpoint());
  }
  return note.has_validation() ? LogValidations(task, {&note.validation(), 1}) : absl::OkStatus();
}

absl::Status OutputWriter::LogValidations(const OutputTask& task,
                                          std::span<const v1::Validation> validations) {
  Logs& logs = LogsOf(task);
  absl::Status status;
  std::vector<StepLog::Line> lines;
  for (const v1::Validation& validation : validations) {
    const StepLog::Line line{validation.step(), ValidationJson(validation).dump()};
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

bool OnlyLogs(const OutputTask& task) {
  const auto* handle = std::get_if<OutputTask::Handle>(&task.work);
  return handle != nullptr ? !handle->note.has_checkpoint()
                           : std::holds_alternative<OutputTask::Log>(task.work);
}

absl::Status OutputWriter::RunTogether(std::span<const OutputTask> tasks) {
  OutputTask::Log all;
  std::vector<v1::Validation> validations;
  for (const OutputTask& task : tasks) {
    if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
      all.metrics.insert(all.metrics.end(), log->metrics.begin(), log->metrics.end());
    } else if (const auto& note = std::get<OutputTask::Handle>(task.work).note;
               note.has_validation()) {
      validations.push_back(note.validation());
    }
  }
  OutputTask merged = tasks.front();
  absl::Status status;
  if (!all.metrics.empty()) {
    merged.work = std::move(all);
    status = Run(merged);
  }
  if (!validations.empty()) status.Update(LogValidations(merged, validations));
  return status;
}

absl::Status OutputWriter::Do(const OutputTask& task, const OutputTask::Publish& publish) {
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
      WriteFile(JoinPath(output, layout::kSummary), SummaryJson(publish.job, best).dump(2) + "\n"));
  // Once released, the output may be another job's.
  logs_.erase(task.job_uid);
  // Whoever sees the job succeed should find the output tidy. Close tries again.
  ReleaseOutput(task.spec, task.job_uid).IgnoreError();
  return absl::OkStatus();
}

absl::Status OutputWriter::Do(const OutputTask& task, const OutputTask::Close& /*close*/) {
  const bool is_claimed = IsFolder(JoinPath(task.spec.output(), layout::WorkFolder(task.job_uid)));
  absl::Status status = is_claimed ? SettleLogs(task) : absl::OkStatus();
  logs_.erase(task.job_uid);
  status.Update(ReleaseOutput(task.spec, task.job_uid));
  return status;
}

}  // namespace muster
