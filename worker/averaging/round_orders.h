// An averaging job's balancing ordering. Each partition's worker talks to the order server about
// it, and tells the others at the end of the round, so that a lost worker takes no order along.
// Under other orderings these do nothing.
#pragma once

#include <map>
#include <memory>

#include <absl/status/statusor.h>

#include "muster/stored/v1/balance.pb.h"
#include "worker/averaging/round_context.h"
#include "worker/state/training_state.h"

namespace muster {

// The lanes that a worker has changed, by partition.
using ChangedLanes = std::map<int, stored::v1::Lane>;

// Opens this worker's lanes on the order server, at the start of a generation.
absl::Status OpenOwnLanes(const RoundContext& context, const TrainingState& state);

// All workers call these two. The first returns the state's balance with everybody's changes.
absl::StatusOr<std::shared_ptr<const stored::v1::Balance>> ShareLanes(const RoundContext& context,
                                                                      const TrainingState& state,
                                                                      const ChangedLanes& own);
// Before a checkpoint or a stop: waits for the scans, and takes them into the state.
absl::Status RefreshLanes(const RoundContext& context, TrainingState& state);

}  // namespace muster
