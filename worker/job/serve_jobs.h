#pragma once

#include "worker/job/worker_setup.h"

namespace muster {

// Does what the mailbox's assignments say, job after job. No job's failure ends it.
[[noreturn]] void ServeJobs(const WorkerSetup& setup);

}  // namespace muster
