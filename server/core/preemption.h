// Which workers a job takes from jobs of a lower priority.
#pragma once

#include <span>

#include "server/core/scheduler.h"

namespace muster {

// Has jobs of a lower priority give up the workers that `needy` lacks, beyond the `idle` ones and
// those that are leaving their jobs anyway. It takes none unless it can have all. Workers beyond a
// job's minimum go first, and then whole jobs. `ranked` has the job with the best claim first.
// Returns whether enough workers are now on their way.
bool PreemptFor(const JobRun& needy, std::span<JobRun* const> ranked,
                std::span<PoolWorker* const> idle, std::span<PoolWorker* const> busy);

}  // namespace muster
