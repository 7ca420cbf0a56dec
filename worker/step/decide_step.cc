#include "worker/step/decide_step.h"

#include <ATen/ops/full.h>

#include "common/base/status.h"

namespace muster {

absl::StatusOr<StepResult> DecideStep(const DeviceContext& context, const StepRequest& request,
                                      const Trailer& trailer, std::span<const at::Tensor> parts,
                                      absl::FunctionRef<double()> own_squares) {
  const Trailer::Slots slots = trailer.Read(parts);
  const auto decide = [&](double squares, double clip_norm) {
    return kernels::Decide(/*previous=*/{}, /*broken=*/false, slots.data(), squares, clip_norm);
  };
  const double limit = request.change.clip_norm;
  StepResult unclipped = ResultOf(request, decide(0, 0), /*clips=*/false);
  unclipped.non_finite = slots[kernels::kNonFinite] > 0;
  unclipped.at_fault = unclipped.non_finite && trailer.at_fault();
  unclipped.empty = slots[kernels::kNonFinite] == 0 && slots[kernels::kCount] == 0;
  if (unclipped.change.skipped || limit == 0) return unclipped;

  const at::Tensor squares =
      at::full({1}, own_squares(), at::TensorOptions(context.device()).dtype(at::kDouble));
  // Until they meet, the other devices may still be picking up their parts.
  MUSTER_RETURN_IF_ERROR(context.collective.MeetLocalDevices());
  MUSTER_RETURN_IF_ERROR(context.collective.AllReduce(squares, ReduceOp::kSum));
  return ResultOf(request, decide(squares.item<double>(), limit), /*clips=*/true);
}

StepResult KeepBuffersOnly(const Trailer& trailer, const Executor& executor) {
  const Trailer::Slots slots = trailer.Read({&trailer.values(), 1});
  trailer.ApplyBufferChanges(executor.buffers(), {&trailer.values(), 1});
  return {.loss_sum = slots[kernels::kLoss],
          .count = slots[kernels::kCount],
          .non_finite = slots[kernels::kNonFinite] > 0};
}

StepResult ResultOf(const StepRequest& request, const kernels::StepDecision& decision, bool clips) {
  StepResult result{.loss = decision.loss,
                    .loss_sum = decision.loss_sum,
                    .count = decision.count,
                    .gradient_norm = clips ? std::optional(decision.norm) : std::nullopt,
                    .change = request.change,
                    .flags = {decision.stop, decision.save}};
  result.change.skipped = decision.held;
  result.change.scale = decision.scale;
  return result;
}

}  // namespace muster
