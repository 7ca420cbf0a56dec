#pragma once

#include <memory>
#include <span>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace muster {

// A value of a graph on one device. Its tensors are reused from step to step.
struct Value {
  at::Tensor data;
  // For a parameter, a view of the flat gradient buffer. Undefined if no gradient is needed.
  at::Tensor gradient;
  // Whether `gradient` holds a contribution yet. The first overwrites it, which saves zeroing it.
  bool has_gradient = false;
};

// A node with a hand-written backward, since autograd would cost most of a small model's step.
class Operator {
 public:
  virtual ~Operator() = default;
  virtual void Forward(std::span<Value* const> inputs, Value& output) const = 0;
  // Contributes to the gradient of each input that needs one.
  virtual void Backward(std::span<Value* const> inputs, const Value& output) const = 0;
};

// Null for an unknown name.
std::unique_ptr<Operator> MakeOperator(std::string_view name);

}  // namespace muster
