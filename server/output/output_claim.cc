#include "server/output/output_claim.h"

#include <unistd.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/earlier_run.h"
#include "server/output/output_lease.h"
#include "server/output/output_lock.h"

namespace muster {
namespace {

// In the work folder: the output did not exist before this job.
constexpr std::string_view kMadeOutput = "made-output";
// Its time is by the same clock as those of other runs' files.
constexpr std::string_view kOpened = "opened";

}  // namespace

absl::Status ClaimOutput(const std::string& output, const std::string& job_uid) {
  if (IsObjectAddress(output)) return At("output", TakeLease(output, job_uid));
  const std::string work = JoinPath(output, layout::WorkFolder(job_uid));
  const bool is_new = !Exists(output);
  absl::Status status = CreateFolders(is_new ? JoinPath(work, kMadeOutput) : work);
  if (status.ok()) status = LockOutput(output, job_uid);
  if (!status.ok()) ReleaseOutput(output, job_uid).IgnoreError();
  return At("output", status);
}

void ReclaimOutput(const std::string& output, const std::string& job_uid) {
  if (IsObjectAddress(output)) {
    // Sends no request, but sets the client up here. An exit while the renewer did so would crash.
    CreateFolders(output).IgnoreError();
    RenewLease(output, job_uid);
  } else {
    // If the folder is gone, ConfirmClaim makes it again.
    LockWorkFolder(output, job_uid).IgnoreError();
  }
}

absl::Status MarkOutputOpened(const std::string& output, const std::string& job_uid) {
  // Without its work folder, the workers of a job that has lost the output write nothing to it.
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(output));
  const std::string own = layout::WorkFolder(job_uid);
  for (const std::string& name : names) {
    if (name == own || name.size() != own.size() || !name.starts_with(layout::WorkFolder("")))
      continue;
    MUSTER_RETURN_IF_ERROR(Remove(JoinPath(output, name)));
  }
  return WriteFile(JoinPath(JoinPath(output, own), kOpened), "");
}

absl::Status ConfirmClaim(const std::string& output, const std::string& job_uid,
                          absl::Time job_create_time, bool has_lapsed) {
  const std::string work = JoinPath(output, layout::WorkFolder(job_uid));
  MUSTER_ASSIGN_OR_RETURN(const FileFacts opened, Examine(JoinPath(work, kOpened)));
  MUSTER_RETURN_IF_ERROR(
      CheckNoLaterRun(output, job_uid, opened.exists() ? opened.modified : job_create_time));
  if (!has_lapsed && (opened.exists() || IsFolder(work))) return absl::OkStatus();
  if (IsObjectAddress(output)) return RetakeLease(output, job_uid);
  MUSTER_RETURN_IF_ERROR(CreateFolders(work));
  UnlockOutput(job_uid);
  return LockOutput(output, job_uid);
}

absl::Status ReleaseOutput(const std::string& output, const std::string& job_uid,
                           bool keep_unconfirmed) {
  const std::string work = JoinPath(output, layout::WorkFolder(job_uid));
  const bool made_output = !IsObjectAddress(work) && Exists(JoinPath(work, kMadeOutput));
  StopRenewingLease(job_uid);
  absl::Status status = Remove(work);
  status.Update(RemoveUncommittedCheckpoints(output, job_uid, keep_unconfirmed));
  // Fails, as it should, unless the job has left nothing at all.
  if (made_output) rmdir(output.c_str());
  UnlockOutput(job_uid);
  return status;
}

}  // namespace muster
