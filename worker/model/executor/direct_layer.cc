#include <algorithm>
#include <ranges>

#include <ATen/ops/addmm.h>
#include <ATen/ops/clamp_min.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/threshold_backward.h>

#include "worker/model/executor/layer_runner.h"

namespace muster {
namespace {

using Inputs = std::span<Value* const>;

at::Tensor AsMatrix(const at::Tensor& values) {
  return values.dim() == 2 ? values : values.reshape({-1, values.size(-1)});
}

at::Tensor& Resized(Value& output, const Value& like, at::IntArrayRef sizes) {
  if (output.data.isNone()) output.data = like.tensor().new_empty({0});
  output.tensor().resize_(sizes);
  return output.data.toTensor();
}

// `write` fills a tensor with a contribution to the value's gradient.
template <typename Write>
void Contribute(Value& value, Write write) {
  if (!value.wants_gradient) return;
  if (!value.has_gradient) return write(value.StartGradient());
  at::Tensor contribution = value.gradient.new_empty(value.tensor().sizes());
  write(contribution);
  value.AddGradient(contribution);
}

// A product adds in place, with no tensor in between.
void ContributeProduct(Value& value, const at::Tensor& left, const at::Tensor& right) {
  if (!value.wants_gradient) return;
  if (value.has_gradient) {
    AsMatrix(value.GradientToAddTo()).addmm_(left, right);
  } else {
    at::Tensor gradient = AsMatrix(value.StartGradient());
    at::mm_out(gradient, left, right);
  }
}

// Inputs: rows, weight and, if there is one, bias.
void LinearForward(Inputs inputs, Value& output) {
  const at::Tensor& weight = inputs[1]->tensor();
  c10::DimVector sizes(inputs[0]->tensor().sizes());
  sizes.back() = weight.size(0);
  at::Tensor result = AsMatrix(Resized(output, *inputs[0], sizes));
  if (inputs.size() > 2) {
    at::addmm_out(result, inputs[2]->tensor(), AsMatrix(inputs[0]->tensor()), weight.t());
  } else {
    at::mm_out(result, AsMatrix(inputs[0]->tensor()), weight.t());
  }
}

void LinearBackward(Inputs inputs, const Value& output) {
  const at::Tensor gradient = AsMatrix(output.gradient);
  ContributeProduct(*inputs[0], gradient, inputs[1]->tensor());
  ContributeProduct(*inputs[1], gradient.t(), AsMatrix(inputs[0]->tensor()));
  if (inputs.size() > 2) {
    Contribute(*inputs[2], [&](at::Tensor& sum) { at::sum_out(sum, gradient, 0); });
  }
}

void ReluForward(Inputs inputs, Value& output) {
  const at::Tensor& input = inputs[0]->tensor();
  at::clamp_min_out(Resized(output, *inputs[0], input.sizes()), input, 0);
}

void ReluBackward(Inputs inputs, const Value& output) {
  Contribute(*inputs[0], [&](at::Tensor& gradient) {
    at::threshold_backward_out(gradient, output.gradient, output.tensor(), 0);
  });
}

struct Step {
  void (*forward)(Inputs, Value&);
  void (*backward)(Inputs, const Value&);
  std::vector<Value*> inputs;
  Value* output;
  // Set if the observer watches it, which is at its first input.
  const Node* watched = nullptr;
};

// Runs a layer of `linear` and `relu` nodes forward and backward without autograd.
class DirectLayer final : public LayerRunner {
 public:
  DirectLayer(std::vector<Step> steps, NodeObserver* observer)
      : steps_(std::move(steps)), observer_(observer) {}

  void Forward(const RandomKey& /*random_key*/) override {
    for (const Step& step : steps_) {
      step.forward(step.inputs, *step.output);
      step.output->wants_gradient = std::ranges::any_of(step.inputs, &Value::wants_gradient);
    }
  }

  void Backward() override {
    for (const Step& step : steps_ | std::views::reverse) {
      if (step.output->has_gradient && step.watched != nullptr) {
        observer_->Observe(*step.watched, step.inputs[0]->tensor())(step.output->gradient);
      }
      if (step.output->has_gradient) step.backward(step.inputs, *step.output);
      step.output->ClearGradient();
    }
  }

 private:
  std::vector<Step> steps_;
  NodeObserver* observer_;
};

bool IsDirect(const Graph& graph, const Node& node) {
  const std::vector<int> reads = node.Reads();
  const auto rank = [&](size_t index) { return graph.values[reads[index]].shape.size(); };
  const bool known = (node.op == "relu" && reads.size() == 1) ||
                     (node.op == "linear" && reads.size() >= 2 && rank(0) >= 2 && rank(1) == 2 &&
                      (reads.size() == 2 || rank(2) == 1));
  return known && !node.region.no_grad && !node.region.autocast &&
         node.region.condition == kNoValue && node.Results().size() == 1 &&
         std::ranges::all_of(reads,
                             [&](int read) { return graph.values[read].type == at::kFloat; });
}

}  // namespace

std::unique_ptr<LayerRunner> MakeDirectLayer(const Graph& graph, const Layer& layer,
                                             std::span<Value> values, NodeObserver* observer) {
  std::vector<Step> steps;
  for (const Node& node : Part(std::span(graph.nodes), layer.nodes)) {
    if (!IsDirect(graph, node)) return nullptr;
    Step& step = steps.emplace_back(node.op == "relu" ? Step{ReluForward, ReluBackward}
                                                      : Step{LinearForward, LinearBackward});
    for (const int read : node.Reads()) step.inputs.push_back(&values[read]);
    step.output = &values[node.Results().front()];
    if (observer != nullptr && observer->WatchedInput(node) != kNoValue) step.watched = &node;
  }
  return std::make_unique<DirectLayer>(std::move(steps), observer);
}

}  // namespace muster
