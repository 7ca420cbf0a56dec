#pragma once

#include <span>

#include "worker/base/slice.h"
#include "worker/comm/collective.h"

namespace muster {

// Reduces flat CPU tensors in order. `result` may be one of them.
void Combine(ReduceOp op, std::span<const at::Tensor> inputs, const at::Tensor& result);

}  // namespace muster
