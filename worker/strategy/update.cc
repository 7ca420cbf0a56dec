#include "worker/strategy/update.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/full.h>

#include "common/status.h"

namespace muster {
namespace {

// As in torch.nn.utils.clip_grad_norm_.
constexpr double kClipEpsilon = 1e-6;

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
  const double norm = std::sqrt(squares.item<double>()) * result.change.scale;
  result.gradient_norm = norm;
  result.change.skipped = !std::isfinite(norm);
  result.change.scale *= std::min(1.0, optimizer.clip_norm() / (norm + kClipEpsilon));
  return result;
}

void Update(const DeviceContext& context, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients) {
  std::vector<const float*> starts(gradients.size());
  for (const GroupRange& group : context.workload.groups) {
    const Range common = Overlap(range, group.range);
    if (common.size() == 0) continue;
    const int64_t offset = common.begin - range.begin;
    std::ranges::transform(gradients, starts.begin(), [&](const at::Tensor& gradient) {
      return gradient.const_data_ptr<float>() + offset;
    });
    kernels::OptimizerSettings settings = group.settings;
    settings.learning_rate *= change.learning_rate;
    context.backend.Update(kernels::CoefficientsFor(settings, change.update_number, change.scale),
                           SliceBuffers(buffers, offset, common.size()), starts);
  }
}

}  // namespace muster
