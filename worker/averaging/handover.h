// Moves the partitions' states between workers. All of them make the same calls.
#pragma once

#include <absl/status/statusor.h>

#include "worker/averaging/round_context.h"
#include "worker/state/training_state.h"

namespace muster {

// Brings each partition's state to the member that runs it. A worker lets go of a state only when
// all have theirs, so a failure meanwhile loses none that a survivor had.
absl::Status PlacePartitionStates(const RoundContext& context, TrainingState& state);

// Returns the states of all partitions on the first worker, and none on the others. Those of
// private data stay at their sites.
absl::StatusOr<PartitionStates> GatherPartitionStates(const RoundContext& context,
                                                      const TrainingState& state);

}  // namespace muster
