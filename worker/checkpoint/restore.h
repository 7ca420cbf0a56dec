#pragma once

#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "worker/model/workload.h"
#include "worker/state/training_state.h"

namespace muster {

// Fills a new `state` from the first of these that exists: the job's own newest whole checkpoint,
// `resume_from`, `model.initial_weights`, the exported model, the seed. Tells `notice` what it used
// or passed over.
absl::Status RestoreState(const Workload& workload, TrainingState& state,
                          absl::FunctionRef<void(const std::string&)> notice);

}  // namespace muster
