#include "worker/step/update.h"

#include <algorithm>

#include <absl/container/inlined_vector.h>

namespace muster {
namespace {

// For each group that overlaps `range` of the layout: the overlap, and the coefficients for it.
void ForEachGroup(const Workload& workload, const Change& change, Range range,
                  absl::FunctionRef<void(Range, const kernels::UpdateCoefficients&)> update) {
  for (const GroupRange& group : workload.groups) {
    const Range common = Overlap(range, group.range);
    if (common.size() == 0) continue;
    update(common, workload.optimizer->Coefficients(
                       {.learning_rate = group.learning_rate_factor * change.learning_rate,
                        .weight_decay = group.weight_decay,
                        .update_number = change.update_number,
                        .gradient_scale = change.scale,
                        .proximal = change.proximal}));
  }
}

}  // namespace

void Update(const Workload& workload, const Backend& backend, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients,
            int64_t first) {
  absl::InlinedVector<const float*, 8> starts(gradients.size());
  ForEachGroup(workload, change, range, [&](Range common, const auto& coefficients) {
    const int64_t offset = common.begin - range.begin;
    std::ranges::transform(gradients, starts.begin(), [&](const at::Tensor& gradient) {
      return gradient.const_data_ptr<float>() + first + offset;
    });
    backend.Update(coefficients, SliceBuffers(buffers, offset, common.size()), starts);
  });
}

void UpdateShard(const Workload& workload, const Backend& backend, const Change& change,
                 const ShardLayout& layout, const Shard& shard, const float* anchor) {
  kernels::UpdateBuffers buffers = shard.Buffers(layout.flat());
  buffers.anchor = anchor;
  for (int layer = 0; layer < layout.layers(); ++layer) {
    const Range owned = layout.Owned(layer, shard.index);
    const Range place = layout.Locate(layer, shard.index, owned);
    Update(workload, backend, change, owned, SliceBuffers(buffers, place.begin, place.size()),
           {&shard.gradient, 1}, place.begin);
  }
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
