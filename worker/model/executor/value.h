#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace muster {

// A value of a graph between two layers, on one device. It has no autograd history.
struct Value {
  const at::Tensor& tensor() const { return data.toTensor(); }

  // For the caller to fill with the first contribution. Its memory is reused from step to step.
  at::Tensor& StartGradient();
  // For the caller to add to, once there is a contribution.
  at::Tensor& GradientToAddTo();
  void AddGradient(const at::Tensor& contribution);
  void ClearGradient();

  c10::IValue data;
  bool wants_gradient = false;
  // For a parameter, a view of a flat buffer.
  at::Tensor gradient;
  // Whether `gradient` holds a contribution yet. The first overwrites it, which saves zeroing it.
  bool has_gradient = false;
  // `gradient` came from autograd, so it may be shared and must not be written to.
  bool borrowed = false;
};

}  // namespace muster
