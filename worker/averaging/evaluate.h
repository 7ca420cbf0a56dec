#pragma once

#include <initializer_list>

#include <ATen/core/Tensor.h>

#include "worker/base/range.h"
#include "worker/device/backend.h"
#include "worker/optim/rules/terms.h"

namespace muster {

// Flat tensors on the calling thread's device. Those that no term uses may be undefined.
struct Vectors {
  at::Tensor anchor;
  at::Tensor momentum;
  at::Tensor kept;
  at::Tensor trained;
  at::Tensor difference;
};

// An assignment of a linear combination of the vectors to `target`.
struct Equation {
  // May be one of the vectors. If it is undefined, the equation is left out.
  at::Tensor target;
  Terms value;
};

// Sets `range` of one or two targets from the vectors' old values, in one pass over memory.
void Evaluate(const Backend& backend, const Vectors& vectors, Range range,
              std::initializer_list<Equation> equations);

}  // namespace muster
