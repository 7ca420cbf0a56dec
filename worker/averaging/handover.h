// Moving an averaging job's state between workers. All of them make the same calls.
#pragma once

#include <absl/status/statusor.h>

#include "worker/averaging/averaging_state.h"
#include "worker/averaging/round_context.h"

namespace muster {

// Copies the donor's shared state to the members that are behind. After an error theirs is garbage.
absl::Status CopySharedState(const RoundContext& context, AveragingState& state);

// Brings each partition's state to the member that runs it. A worker lets go of a state only when
// all have theirs, so a failure meanwhile loses none that a survivor had.
absl::Status PlaceLocalStates(const RoundContext& context, AveragingState& state);

// The states of all partitions for the first worker, and none for the others. Those of private data
// stay at their sites.
absl::StatusOr<LocalStates> GatherLocalStates(const RoundContext& context,
                                              const AveragingState& state);

}  // namespace muster
