#pragma once

#include <cstdint>
#include <memory>

#include "worker/checkpoint/depot.h"
#include "worker/loop/participant.h"
#include "worker/loop/worker_setup.h"
#include "worker/model/workload.h"

namespace muster {

// For an averaging strategy. It changes `workload` only to put a site's rows on the common scale.
std::unique_ptr<Participant> MakeAveragingParticipant(const WorkerSetup& setup, Workload& workload,
                                                      Depot& depot, int64_t seat);

}  // namespace muster
