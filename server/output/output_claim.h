// A live job's hold on its output: a work folder in it, with a lock or a lease. For any thread.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace muster {

// Creates the output and the job's work folder in it, before the job exists. Refuses an output
// that another job holds, and then leaves nothing behind.
absl::Status ClaimOutput(const std::string& output, const std::string& job_uid);
// For a job that an earlier process has claimed it for. Does not wait for an object store.
void ReclaimOutput(const std::string& output, const std::string& job_uid);
// Undoes either, and removes what the job has left unfinished. May be repeated.
absl::Status ReleaseOutput(const std::string& output, const std::string& job_uid);

}  // namespace muster
