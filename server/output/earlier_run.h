// What an earlier run has left in a job's output, and when it may be replaced.
#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Refuses an output that holds an earlier run, unless the job says to overwrite it, or goes on
// with that unfinished run.
absl::Status CheckOutput(const v1::JobSpec& spec);

// Checks again, and removes Muster's own files of the earlier run, but none that the job reads.
absl::Status ClearOutput(const v1::JobSpec& spec);

// Whether the final model in `output` is this job's, and not another run's.
absl::StatusOr<bool> OwnsResult(const std::string& output, const std::string& job_uid);

// ALREADY_EXISTS: another run has written to `output` after `since`.
absl::Status CheckNoLaterRun(const std::string& output, const std::string& job_uid,
                             absl::Time since);

}  // namespace muster
