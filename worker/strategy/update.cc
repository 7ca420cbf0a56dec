#include "worker/strategy/update.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/full.h>

#include "common/status.h"
#include "worker/kernels/verdict.h"

namespace muster {
namespace {

// `squares` is that of the summed gradient. Returns the norm of the mean.
double Clip(const v1::Optimizer& optimizer, double squares, Change& change) {
  const double norm = std::sqrt(squares) * change.scale;
  change.skipped = !std::isfinite(norm);
  change.scale *= kernels::ClipFactor(norm, optimizer.clip_norm());
  return norm;
}

}  // namespace

absl::StatusOr<StepResult> Judge(const DeviceContext& context, const StepRequest& request,
                                 const Trailer& trailer, std::span<const at::Tensor> parts,
                                 absl::FunctionRef<double()> own_squares) {
  const Trailer::Totals totals = trailer.Read(parts);
  StepResult result{.loss = totals.loss,
                    .change = {.skipped = totals.non_finite || totals.count == 0,
                               .update_number = request.update_number,
                               .learning_rate = request.learning_rate,
                               .scale = 1 / totals.count},
                    .at_fault = totals.non_finite && trailer.at_fault(),
                    .stop = totals.stop,
                    .save = totals.save};
  const v1::Optimizer& optimizer = context.workload.spec.optimizer();
  if (result.change.skipped || !optimizer.has_clip_norm()) return result;

  const at::Tensor squares =
      at::full({1}, own_squares(), at::TensorOptions(context.device()).dtype(at::kDouble));
  // Until they meet, the other devices may still be picking up their parts.
  MUSTER_RETURN_IF_ERROR(context.collective.MeetLocalDevices());
  MUSTER_RETURN_IF_ERROR(context.collective.AllReduce(squares, ReduceOp::kSum));
  result.gradient_norm = Clip(optimizer, squares.item<double>(), result.change);
  return result;
}

void ForEachGroup(const Workload& workload, const Change& change, Range range,
                  absl::FunctionRef<void(Range, const kernels::UpdateCoefficients&)> update) {
  for (const GroupRange& group : workload.groups) {
    const Range common = Overlap(range, group.range);
    if (common.size() == 0) continue;
    kernels::OptimizerSettings settings = group.settings;
    settings.learning_rate *= change.learning_rate;
    settings.proximal = change.proximal;
    update(common, kernels::CoefficientsFor(settings, change.update_number, change.scale));
  }
}

void Update(const Workload& workload, const Backend& backend, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients) {
  std::vector<const float*> starts(gradients.size());
  ForEachGroup(workload, change, range, [&](Range common, const auto& coefficients) {
    const int64_t offset = common.begin - range.begin;
    std::ranges::transform(gradients, starts.begin(), [&](const at::Tensor& gradient) {
      return gradient.const_data_ptr<float>() + offset;
    });
    backend.Update(coefficients, SliceBuffers(buffers, offset, common.size()), starts);
  });
}

void ClipAndUpdate(const Workload& workload, const Backend& backend, Change& change,
                   const kernels::UpdateBuffers& buffers, const at::Tensor& gradient) {
  if (!change.skipped && workload.spec.optimizer().has_clip_norm()) {
    Clip(workload.spec.optimizer(), backend.SumOfSquares({&gradient, 1}), change);
  }
  if (!change.skipped)
    Update(workload, backend, change, {0, buffers.size}, buffers, {&gradient, 1});
}

}  // namespace muster
