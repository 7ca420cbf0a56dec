#pragma once

#include <string>

#include "worker/job/checkpointer.h"
#include "worker/job/strategy.h"

namespace muster {

// Trains, validates and saves until the job ends or all trainers agree to stop. The trainer that
// writes the job's result sets `result` to its folder. Fails as Participant::Train does.
absl::Status RunTrainingLoop(const GenerationContext& context, Checkpointer& checkpointer,
                             Trainer& trainer, std::string& result);

}  // namespace muster
