#pragma once

#include <span>

#include "worker/collective/collective.h"
#include "worker/collective/range.h"

namespace muster {

// A range of a contiguous tensor's elements, as a flat view.
at::Tensor Slice(const at::Tensor& values, Range range);

// Reduces flat CPU tensors in order. `result` may be one of them.
void Combine(ReduceOp op, std::span<const at::Tensor> inputs, const at::Tensor& result);

}  // namespace muster
