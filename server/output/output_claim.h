// A live job's hold on its output: a work folder in it, with a lock or a lease. For any thread.
#pragma once

#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace muster {

// Creates the output and the job's work folder in it, before the job exists. Refuses an output
// that another job holds, and then leaves nothing behind.
absl::Status ClaimOutput(const std::string& output, const std::string& job_uid);
// Takes over the claim that an earlier process made for the job. Does not wait for an object store.
void ReclaimOutput(const std::string& output, const std::string& job_uid);
// Records that whatever other runs have left in the output is from before this job, and removes
// their work folders.
absl::Status MarkOutputOpened(const std::string& output, const std::string& job_uid);
// Checks that no other run has written to the output since the job did, and claims it again if its
// work folder is gone or the claim `has_lapsed`. ALREADY_EXISTS: another run has.
absl::Status ConfirmClaim(const std::string& output, const std::string& job_uid,
                          absl::Time job_create_time, bool has_lapsed);
// Undoes a claim, and removes what the job has left unfinished. May be repeated.
absl::Status ReleaseOutput(const std::string& output, const std::string& job_uid,
                           bool keep_unconfirmed = false);

}  // namespace muster
