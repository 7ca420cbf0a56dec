#include "worker/step/update.h"

#include <algorithm>

#include <absl/container/inlined_vector.h>
#include <absl/log/absl_check.h>

#include "worker/optim/moving_average.h"
#include "worker/optim/muon.h"

namespace muster {
namespace {

// Calls `update` for each group that overlaps `range` of the layout, with the overlap.
void ForEachGroup(const Workload& workload, Range range,
                  absl::FunctionRef<void(const GroupRange&, Range)> update) {
  for (const GroupRange& group : workload.groups) {
    if (const Range common = Overlap(range, group.range); common.size() > 0) update(group, common);
  }
}

kernels::UpdateCoefficients CoefficientsOf(const Workload& workload, const Change& change,
                                           const GroupRange& group) {
  const double rate = group.learning_rate_factor * change.learning_rate;
  kernels::UpdateCoefficients coefficients =
      group.orthogonalized ? MuonStep(rate, group.weight_decay.value_or(change.matrix_decay))
                           : workload.optimizer->Coefficients(
                                 {.learning_rate = rate,
                                  .weight_decay = group.weight_decay.value_or(change.weight_decay),
                                  .update_number = change.update_number,
                                  .gradient_scale = change.scale,
                                  .proximal = change.proximal});
  coefficients.average_gain =
      static_cast<float>(AverageGain(workload.spec.optimizer(), change.update_number - 1, 1));
  return coefficients;
}

}  // namespace

void Update(const Workload& workload, const Backend& backend, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients,
            int64_t first, const float* direction) {
  absl::InlinedVector<const float*, 8> starts(gradients.size());
  ForEachGroup(workload, range, [&](const GroupRange& group, Range common) {
    const int64_t offset = common.begin - range.begin;
    const kernels::UpdateBuffers part = SliceBuffers(buffers, offset, common.size());
    const kernels::UpdateCoefficients coefficients = CoefficientsOf(workload, change, group);
    std::ranges::transform(gradients, starts.begin(), [&](const at::Tensor& gradient) {
      return gradient.const_data_ptr<float>() + first + offset;
    });
    if (!group.orthogonalized) return backend.Update(coefficients, part, starts);
    ABSL_CHECK(direction != nullptr);
    backend.Update(MuonMomentum(workload.spec.optimizer().muon(), change.scale), part, starts);
    const float* start = direction + offset;
    backend.Update(coefficients, part, {&start, 1});
  });
}

void UpdateShard(const Workload& workload, const Backend& backend, const Change& change,
                 const ShardLayout& layout, const Shard& shard, const float* anchor) {
  kernels::UpdateBuffers buffers = shard.Buffers(layout.flat());
  buffers.anchor = anchor;
  for (int layer = 0; layer < layout.layers(); ++layer) {
    const Range owned = layout.Owned(layer, shard.index);
    const Range place = layout.Locate(layer, shard.index, owned);
    const float* direction =
        shard.direction.defined() ? shard.direction.const_data_ptr<float>() + place.begin : nullptr;
    Update(workload, backend, change, owned, SliceBuffers(buffers, place.begin, place.size()),
           {&shard.gradient, 1}, place.begin, direction);
  }
}

void QueueUpdate(const Workload& workload, StepQueue& queue, const Change& change,
                 const kernels::UpdateBuffers& buffers, const at::Tensor& gradient,
                 uint16_t* bfloat16) {
  ForEachGroup(workload, {0, buffers.size}, [&](const GroupRange& group, Range range) {
    queue.Update(CoefficientsOf(workload, change, group),
                 SliceBuffers(buffers, range.begin, range.size()),
                 gradient.const_data_ptr<float>() + range.begin,
                 bfloat16 == nullptr ? nullptr : bfloat16 + range.begin);
  });
}

}  // namespace muster
