#include "server/output/output_writer.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/earlier_run.h"
#include "server/output/output_claim.h"
#include "server/output/output_json.h"
#include "server/output/result_files.h"

namespace muster {
namespace {

std::string WorkFolderOf(const OutputTask& task) {
  return JoinPath(task.spec.output(), layout::WorkFolder(task.job_uid));
}

bool IsGone(const std::string& checkpoint) {
  const absl::StatusOr<FileFacts> manifest = Examine(JoinPath(checkpoint, layout::kManifest));
  return manifest.ok() && !manifest->exists();
}

// A torn summary would pass for another run's.
absl::Status WriteSummary(const OutputTask& task, const std::string& text) {
  const std::string path = JoinPath(task.spec.output(), layout::kSummary);
  if (IsObjectAddress(path)) return WriteFile(path, text);
  const std::string staged = JoinPath(WorkFolderOf(task), layout::kSummary);
  MUSTER_RETURN_IF_ERROR(WriteFile(staged, text));
  return Move(staged, path);
}

}  // namespace

bool OnlyLogs(const OutputTask& task) {
  if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
    return !handle->note.has_checkpoint();
  }
  return std::holds_alternative<OutputTask::Log>(task.work) ||
         std::holds_alternative<OutputTask::Flush>(task.work);
}

absl::Status OutputWriter::Run(std::span<OutputTask> tasks) {
  OutputTask& task = tasks.front();
  const bool is_old = task.job_create_time < start_time_;
  Job& job =
      jobs_.try_emplace(task.job_uid, JobLogs(task.spec.output(), task.job_uid), is_old, is_old)
          .first->second;
  absl::Status status;
  bool released = false;
  if (OnlyLogs(task)) {
    status = Log(tasks, job);
  } else if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
    status = Commit(task, *handle, job);
  } else if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
    status = Rewind(task, *rewind, job);
  } else if (auto* collect = std::get_if<OutputTask::Collect>(&task.work)) {
    status = Prepare(task, job);
    if (status.ok()) status = CollectCheckpoints(task.spec.output(), task.job_uid, *collect);
  } else if (const auto* publish = std::get_if<OutputTask::Publish>(&task.work)) {
    status = Publish(task, *publish, job);
    released = status.ok();
  } else {
    status = Close(task, std::get<OutputTask::Close>(task.work), job);
    released = true;
  }
  // A lease may have run out during the failure.
  if (!status.ok()) job.claim_in_doubt = true;
  if (released) jobs_.erase(task.job_uid);
  return status;
}

absl::Status OutputWriter::Prepare(const OutputTask& task, Job& job) {
  const std::string& output = task.spec.output();
  // In an object store, the renewal of the lease makes the work folder again.
  if (!IsObjectAddress(output) && !IsFolder(WorkFolderOf(task))) job.claim_lapsed = true;
  if (job.claim_lapsed || job.claim_in_doubt) {
    MUSTER_RETURN_IF_ERROR(
        ConfirmClaim(output, task.job_uid, task.job_create_time, job.claim_lapsed));
    job.claim_lapsed = job.claim_in_doubt = false;
  }
  if (job.abandon_after) {
    MUSTER_RETURN_IF_ERROR(AbandonLaterCheckpoints(output, task.job_uid, *job.abandon_after));
    job.abandon_after.reset();
  }
  return absl::OkStatus();
}

absl::Status OutputWriter::Log(std::span<OutputTask> tasks, Job& job) {
  bool tries = job.log_status.ok();
  for (OutputTask& task : tasks) {
    const auto* handle = std::get_if<OutputTask::Handle>(&task.work);
    if (handle != nullptr && handle->note.has_validation()) job.logs.Add(handle->note.validation());
    if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) job.logs.Add(log->metrics);
    if (auto* flush = std::get_if<OutputTask::Flush>(&task.work)) {
      tries = job.claim_in_doubt = true;
      flush->checkpoint_is_gone = !flush->checkpoint.empty() && IsGone(flush->checkpoint);
    }
  }
  if (!tries) return job.log_status;
  job.log_status = Prepare(tasks.front(), job);
  if (job.log_status.ok()) job.log_status = job.logs.Write(tasks.front().notice);
  return job.log_status;
}

absl::Status OutputWriter::Rewind(OutputTask& task, const OutputTask::Rewind& rewind, Job& job) {
  if (rewind.first) {
    MUSTER_RETURN_IF_ERROR(At("output", Prepare(task, job)));
    MUSTER_RETURN_IF_ERROR(ClearOutput(task.spec));
    MUSTER_RETURN_IF_ERROR(MarkOutputOpened(task.spec.output(), task.job_uid));
    job.log_status = absl::OkStatus();
  }
  job.abandon_after = std::min(rewind.step, job.abandon_after.value_or(rewind.step));
  job.logs.Rewind(rewind.step);
  return Log({&task, 1}, job);
}

absl::Status OutputWriter::Commit(const OutputTask& task, const OutputTask::Handle& handle,
                                  Job& job) {
  const protocol::v1::WrittenCheckpoint& written = handle.note.checkpoint();
  if (written.manifest().job_uid() != task.job_uid)
    return Invalid("the checkpoint is another job's");
  // Also after the worker's error, whose cause may be that the work folder is gone.
  const absl::Status prepared = Prepare(task, job);
  if (!written.error().empty()) return Refused(written.error());
  // They would otherwise pile up in the other run's output.
  if (absl::IsAlreadyExists(prepared)) DiscardCheckpoint(task.spec.output(), written).IgnoreError();
  MUSTER_RETURN_IF_ERROR(prepared);
  // The job may go on from this checkpoint, and would then never log its steps again.
  if (std::string notice; !job.log_status.ok()) job.logs.Write(notice).IgnoreError();
  return CommitCheckpoint(task.spec.output(), written, task.spec.checkpoint());
}

absl::Status OutputWriter::Publish(OutputTask& task, const OutputTask::Publish& publish, Job& job) {
  const std::string& output = task.spec.output();
  job.claim_in_doubt = true;
  MUSTER_RETURN_IF_ERROR(Prepare(task, job));
  MUSTER_RETURN_IF_ERROR(job.logs.Settle(task.notice));
  MUSTER_RETURN_IF_ERROR(MoveResultFiles(JoinPath(output, publish.folder), output));
  MUSTER_ASSIGN_OR_RETURN(const auto best, FindBestCheckpoint(output, task.spec.checkpoint()));
  MUSTER_RETURN_IF_ERROR(WriteSummary(task, SummaryText(publish.job, best)));
  // Whoever sees the job succeed should find the output tidy. Close tries again.
  ReleaseOutput(output, task.job_uid).IgnoreError();
  return absl::OkStatus();
}

absl::Status OutputWriter::Close(OutputTask& task, const OutputTask::Close& close, Job& job) {
  absl::Status status;
  // Once released, the output may be another job's.
  if (IsFolder(WorkFolderOf(task))) {
    status = Prepare(task, job);
    if (status.ok()) status = job.logs.Settle(task.notice);
  }
  status.Update(ReleaseOutput(task.spec.output(), task.job_uid, close.keep_unconfirmed));
  return status;
}

}  // namespace muster
