#include "worker/model/executor.h"

#include <ranges>

#include <absl/log/absl_check.h>

namespace muster {

Executor::Executor(const Graph& graph, std::span<const at::Tensor> parameters,
                   std::span<const at::Tensor> gradients)
    : values_(graph.output() + 1), parameters_(values_.data(), parameters.size()) {
  for (size_t index = 0; index < parameters.size(); ++index) {
    values_[index].data = parameters[index];
    if (!gradients.empty()) values_[index].gradient = gradients[index];
  }
  for (const Graph::Node& node : graph.nodes) {
    Step step{.op = MakeOperator(node.op), .output = &values_[graph.input() + 1 + steps_.size()]};
    ABSL_CHECK(step.op != nullptr) << node.op;
    step.output->data = parameters.front().new_empty({0});
    step.output->gradient = parameters.front().new_empty({0});
    for (const int input : node.inputs) step.inputs.push_back(&values_[input]);
    steps_.push_back(std::move(step));
  }
}

Value& Executor::Forward(const at::Tensor& input) {
  values_[parameters_.size()].data = input;
  for (const Step& step : steps_) {
    step.op->Forward(step.inputs, *step.output);
    step.output->has_gradient = false;
  }
  return values_.back();
}

void Executor::Backward() {
  for (const Step& step : steps_ | std::views::reverse) {
    if (step.output->has_gradient) step.op->Backward(step.inputs, *step.output);
  }
}

void Executor::BeginGradients() {
  for (Value& parameter : parameters_) parameter.has_gradient = false;
}

void Executor::EndGradients() {
  for (const Value& parameter : parameters_) {
    if (!parameter.has_gradient) parameter.gradient.zero_();
  }
}

}  // namespace muster
