#pragma once

#include <cstdint>
#include <memory>

#include "worker/job/participant.h"
#include "worker/job/worker_setup.h"
#include "worker/state/checkpoint/job_files.h"
#include "worker/workload/workload.h"

namespace muster {

// For an averaging strategy. It changes `workload` only to put a site's rows on the common scale.
std::unique_ptr<Participant> MakeAveragingParticipant(const WorkerSetup& setup, Workload& workload,
                                                      JobFiles& job_files, int64_t seat);

}  // namespace muster
