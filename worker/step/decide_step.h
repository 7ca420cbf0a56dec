#pragma once

#include <span>

#include "worker/step/step_engine.h"
#include "worker/step/trailer.h"

namespace muster {

// Decides whether and how to update, alike on all devices. `own_squares` gives this device's share
// of the summed gradient's squared norm. It is called, and a collective made, only to clip.
absl::StatusOr<StepResult> DecideStep(const DeviceContext& context, const StepRequest& request,
                                      const Trailer& trailer, std::span<const at::Tensor> parts,
                                      absl::FunctionRef<double()> own_squares);

// Ends a step that is not to be applied, once its trailer is summed: changes the model's buffers,
// and returns the loss.
StepResult KeepBuffersOnly(const Trailer& trailer, const Executor& executor);

// `clips` says that the decision has a norm.
StepResult ResultOf(const StepRequest& request, const kernels::StepDecision& decision, bool clips);

}  // namespace muster
