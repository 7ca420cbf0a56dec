#include "worker/model/operators.h"

#include <utility>

#include <ATen/ops/addmm.h>
#include <ATen/ops/clamp_min.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/threshold_backward.h>

namespace muster {
namespace {

// `write` fills a tensor with a contribution to the value's gradient.
template <typename Write>
void Contribute(Value& value, Write write) {
  if (!value.gradient.defined()) return;
  if (std::exchange(value.has_gradient, true)) {
    at::Tensor contribution = value.gradient.new_empty(value.data.sizes());
    write(contribution);
    value.gradient.add_(contribution);
  } else {
    value.gradient.resize_(value.data.sizes());
    write(value.gradient);
  }
}

// A product adds in place, with no tensor in between.
void ContributeProduct(Value& value, const at::Tensor& left, const at::Tensor& right) {
  if (value.has_gradient) {
    value.gradient.addmm_(left, right);
  } else {
    Contribute(value, [&](at::Tensor& gradient) { at::mm_out(gradient, left, right); });
  }
}

// Inputs: rows, weight, bias.
class Linear final : public Operator {
  void Forward(std::span<Value* const> inputs, Value& output) const override {
    const at::Tensor& rows = inputs[0]->data;
    const at::Tensor& weight = inputs[1]->data;
    output.data.resize_({rows.size(0), weight.size(0)});
    at::addmm_out(output.data, inputs[2]->data, rows, weight.t());
  }

  void Backward(std::span<Value* const> inputs, const Value& output) const override {
    ContributeProduct(*inputs[0], output.gradient, inputs[1]->data);
    ContributeProduct(*inputs[1], output.gradient.t(), inputs[0]->data);
    Contribute(*inputs[2],
               [&](at::Tensor& gradient) { at::sum_out(gradient, output.gradient, 0); });
  }
};

class Relu final : public Operator {
  void Forward(std::span<Value* const> inputs, Value& output) const override {
    output.data.resize_(inputs[0]->data.sizes());
    at::clamp_min_out(output.data, inputs[0]->data, 0);
  }

  void Backward(std::span<Value* const> inputs, const Value& output) const override {
    Contribute(*inputs[0], [&](at::Tensor& gradient) {
      at::threshold_backward_out(gradient, output.gradient, output.data, 0);
    });
  }
};

}  // namespace

std::unique_ptr<Operator> MakeOperator(std::string_view name) {
  if (name == "aten.linear") return std::make_unique<Linear>();
  if (name == "aten.relu") return std::make_unique<Relu>();
  return nullptr;
}

}  // namespace muster
