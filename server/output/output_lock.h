// Keeps two live jobs out of one output, whatever its spelling and whichever coordinators run them.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace muster {

// Locks the job's work folder until UnlockOutput or the end of this process, and refuses if
// another job's is locked. On a file system without locks it refuses nothing.
absl::Status LockOutput(const std::string& output, const std::string& job_uid);
// Locks the job's work folder too, but does not look at other jobs' locks.
absl::Status LockWorkFolder(const std::string& output, const std::string& job_uid);
void UnlockOutput(const std::string& job_uid);

}  // namespace muster
