#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "worker/averaging/averaging_state.h"
#include "worker/averaging/round_context.h"
#include "worker/job/checkpointer.h"
#include "worker/job/mailbox.h"

namespace muster {

// Runs rounds until the job ends or all workers agree to stop. Returns as Participant::Train does.
absl::StatusOr<std::string> RunRounds(const RoundContext& context, AveragingState& state,
                                      Mailbox& mailbox, Checkpointer& checkpointer);

// Calls `use` on the first worker with the whole state. All workers call this, between two rounds.
absl::Status WithGatheredSnapshot(const RoundContext& context, const AveragingState& state,
                                  absl::FunctionRef<absl::Status(const Snapshot&)> use);

}  // namespace muster
