// From a summed gradient to new parameters.
#pragma once

#include <span>

#include "worker/strategy/strategy.h"
#include "worker/strategy/trailer.h"

namespace muster {

// Decides whether and how to update, alike on all devices. `own_squares` gives this device's share
// of the summed gradient's squared norm. It is called, and a collective made, only to clip.
absl::StatusOr<StepResult> Judge(const DeviceContext& context, const StepRequest& request,
                                 const Trailer& trailer, std::span<const at::Tensor> parts,
                                 absl::FunctionRef<double()> own_squares);

// For each group that overlaps `range` of the layout: the overlap, and the coefficients for it.
void ForEachGroup(const Workload& workload, const Change& change, Range range,
                  absl::FunctionRef<void(Range, const kernels::UpdateCoefficients&)> update);

// Updates `range` of the layout in one fused pass for each group. `buffers` and `gradients`, whose
// sum is the gradient, start where the range does.
void Update(const Workload& workload, const Backend& backend, const Change& change, Range range,
            const kernels::UpdateBuffers& buffers, std::span<const at::Tensor> gradients);

// For one device with a whole gradient. Marks the change as skipped if its norm is not finite.
void ClipAndUpdate(const Workload& workload, const Backend& backend, Change& change,
                   const kernels::UpdateBuffers& buffers, const at::Tensor& gradient);

}  // namespace muster
