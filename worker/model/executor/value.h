#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace muster {

// A value of a graph between two layers, on one device. It has no autograd history.
struct Value {
  const at::Tensor& tensor() const { return data.toTensor(); }

  // Returns the gradient, to be filled with the first contribution. Later steps reuse its memory.
  at::Tensor& StartGradient();
  // Returns the gradient, to be added to. It must hold a contribution already.
  at::Tensor& GradientToAddTo();
  void AddGradient(const at::Tensor& contribution);
  void ClearGradient();

  c10::IValue data;
  bool wants_gradient = false;
  // A parameter's gradient is a view of the flat gradient.
  at::Tensor gradient;
  // Whether `gradient` holds a contribution yet. The first overwrites it, which saves zeroing it.
  bool has_gradient = false;
  // `gradient` came from autograd, so it may be shared and must not be written to.
  bool borrowed = false;
};

}  // namespace muster
