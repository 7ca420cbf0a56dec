#include "server/output/output_claim.h"

#include <unistd.h>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "common/storage/address.h"
#include "server/output/checkpoint_commit.h"
#include "server/output/output_lease.h"
#include "server/output/output_lock.h"

namespace muster {
namespace {

// In the work folder: the output did not exist before this job.
constexpr std::string_view kMadeOutput = "made-output";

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
    // If the folder is gone, the job's workers will say so.
    LockWorkFolder(output, job_uid).IgnoreError();
  }
}

absl::Status ReleaseOutput(const std::string& output, const std::string& job_uid) {
  const std::string work = JoinPath(output, layout::WorkFolder(job_uid));
  const bool made_output = !IsObjectAddress(work) && Exists(JoinPath(work, kMadeOutput));
  StopRenewingLease(job_uid);
  absl::Status status = Remove(work);
  status.Update(RemoveUnfinishedCheckpoints(output, job_uid));
  // Fails, as it should, unless the job has left nothing at all.
  if (made_output) rmdir(output.c_str());
  UnlockOutput(job_uid);
  return status;
}

}  // namespace muster
