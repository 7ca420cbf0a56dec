// What stands in for output_lock.h in an object store, which has no locks: a file in the job's work
// folder, rewritten while the job lives. It is also what makes that folder exist.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace muster {

// Writes the lease and renews it from then on. Refuses if another job's has not run out.
absl::Status TakeLease(const std::string& output, const std::string& job_uid);
// Takes the lease again for a job that has had it. A refusal leaves its work folder as it is.
absl::Status RetakeLease(const std::string& output, const std::string& job_uid);
// Renews the lease from now on, unless this process does already.
void RenewLease(const std::string& output, const std::string& job_uid);
// Returns once no renewal is under way, so that none can follow the folder's removal.
void StopRenewingLease(const std::string& job_uid);

}  // namespace muster
