// Says in which rows an operator of the model has failed.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "worker/step/step_engine.h"

namespace muster {

// Returns the end of a message, as in ", in rows 3, 17". A site only logs the rows, and gets "".
std::string NameRowsOfFailure(const Workload& workload, std::span<const int64_t> rows);

// Takes a step. If the model fails, the ModelError names the step, and those of the device's rows
// that also fail alone, or else all of them.
absl::StatusOr<StepResult> StepOrNameRows(const DeviceContext& context, StepEngine& engine,
                                          const StepRequest& request, NextRequest next);

}  // namespace muster
