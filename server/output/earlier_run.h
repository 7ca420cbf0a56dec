// What an earlier run has left in a job's output, and when it may be replaced.
#pragma once

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Refuses an output that holds an earlier run, unless the job says to overwrite it, or goes on
// with that unfinished run.
absl::Status CheckOutput(const v1::JobSpec& spec);

// Checks again, and removes Muster's own files of the earlier run, but none that the job reads.
absl::Status ClearOutput(const v1::JobSpec& spec);

}  // namespace muster
