// These functions turn a summed gradient into new parameters.
#pragma once

#include <cstdint>
#include <span>

#include "worker/device/backend.h"
#include "worker/state/shard.h"
#include "worker/state/training_state.h"
#include "worker/workload/workload.h"

namespace muster {

// Updates `range` of the layout in one fused pass for each group. `buffers` start where the range
// does, and so does Muon's `direction`. The gradient is the sum of `gradients`, from their element
// `first` on.
void Update(const Workload& workload, const Backend& backend, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients,
            int64_t first = 0, const float* direction = nullptr);

// Updates a shard from the gradient and the direction that it holds. `anchor` is null, or lies as
// the shard does.
void UpdateShard(const Workload& workload, const Backend& backend, const Change& change,
                 const ShardLayout& layout, const Shard& shard, const float* anchor = nullptr);

// Updates the whole layout, with the scale of the queue's decision in place of the change's.
// `bfloat16` is null, or gets the new parameters. The job must have no matrices.
void QueueUpdate(const Workload& workload, StepQueue& queue, const Change& change,
                 const kernels::UpdateBuffers& buffers, const at::Tensor& gradient,
                 uint16_t* bfloat16 = nullptr);

}  // namespace muster
