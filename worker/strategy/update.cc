#include "worker/strategy/update.h"

#include <algorithm>
#include <cmath>

#include "worker/kernels/verdict.h"

namespace muster {
namespace {

// For each group that overlaps `range` of the layout: the overlap, and the coefficients for it.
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

}  // namespace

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
  const v1::Optimizer& optimizer = workload.spec.optimizer();
  if (!change.skipped && optimizer.has_clip_norm()) {
    const double norm = std::sqrt(backend.SumOfSquares({&gradient, 1})) * change.scale;
    change.skipped = !std::isfinite(norm);
    change.scale *= kernels::ClipFactor(norm, optimizer.clip_norm());
  }
  if (!change.skipped)
    Update(workload, backend, change, {0, buffers.size}, buffers, {&gradient, 1});
}

void QueueUpdate(const Workload& workload, StepQueue& queue, const Change& change,
                 const kernels::UpdateBuffers& buffers, const at::Tensor& gradient,
                 uint16_t* bfloat16) {
  ForEachGroup(workload, change, {0, buffers.size}, [&](Range range, const auto& coefficients) {
    queue.Update(coefficients, SliceBuffers(buffers, range.begin, range.size()),
                 gradient.const_data_ptr<float>() + range.begin,
                 bfloat16 == nullptr ? nullptr : bfloat16 + range.begin);
  });
}

}  // namespace muster
