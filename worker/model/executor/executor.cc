#include "worker/model/executor/executor.h"

#include "worker/base/catch_errors.h"

namespace muster {
namespace {

at::Tensor Find(const TensorsByName& tensors, const GraphTensor& tensor) {
  for (const std::string& name : tensor.names) {
    if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  }
  return {};
}

}  // namespace

Executor::Executor(const Graph& graph, const TensorsByName& state, const TensorsByName& gradients,
                   const RunOptions& options)
    : graph_(graph),
      values_(graph.values.size()),
      frame_(graph.values.size()),
      dying_(graph.layers.size()) {
  for (int index = 0; graph.IsTensor(index); ++index) {
    const GraphTensor& tensor = graph.tensors[index];
    at::Tensor data = Find(state, tensor);
    if (!data.defined()) data = tensor.constant.to(options.device);
    if (tensor.role == TensorRole::kBuffer) {
      data = buffers_.emplace_back(data, data.clone()).working;
    }
    Value& value = values_[index];
    value.data = data;
    value.gradient = Find(gradients, tensor);
    value.wants_gradient = value.gradient.defined();
  }

  std::map<int, size_t> last_readers;
  for (const Layer& layer : graph.layers) {
    for (const int value : layer.inputs) last_readers[value] = layers_.size();
    const bool plain = !options.bfloat16 && !options.recompute;
    layers_.push_back(plain ? MakeDirectLayer(graph, layer, values_, options.observer) : nullptr);
    if (layers_.back() == nullptr) {
      layers_.back() = MakeAutogradLayer(graph, layer, values_, frame_, options);
    }
  }
  for (const int value : graph.outputs) {
    outputs_.push_back(&values_[value]);
    last_readers.erase(value);
  }
  for (const auto& [value, layer] : last_readers) {
    if (!options.training && !graph.IsTensor(value)) dying_[layer].push_back(value);
  }
}

void Executor::BeginStep() {
  for (const Buffer& buffer : buffers_) buffer.working.copy_(buffer.original);
}

void Executor::BeginPass(std::span<const at::Tensor> inputs, const RandomKey& random_key) {
  random_key_ = random_key;
  if (!graph_.guards.empty()) {
    std::vector<std::vector<int64_t>> shapes;
    for (const at::Tensor& input : inputs) shapes.push_back(input.sizes().vec());
    const absl::Status allowed = graph_.CheckShapes(shapes);
    if (!allowed.ok()) throw ModelError(std::string(allowed.message()));
  }
  for (size_t index = 0; index < graph_.inputs.size(); ++index) {
    const int value = graph_.inputs[index].value;
    const at::ScalarType type = graph_.values[value].type.value_or(at::kFloat);
    const at::Tensor& input = inputs[index];
    values_[value].data = input.scalar_type() == type ? input : input.to(type);
  }
}

void Executor::ForwardLayer(int layer) {
  layers_[layer]->Forward(random_key_);
  for (const int value : dying_[layer]) values_[value].data = {};
}

void Executor::Forward(std::span<const at::Tensor> inputs, const RandomKey& random_key) {
  BeginPass(inputs, random_key);
  for (int layer = 0; layer < layers(); ++layer) ForwardLayer(layer);
}

void Executor::FinishGradient(int tensor) {
  if (!std::exchange(values_[tensor].has_gradient, false)) values_[tensor].gradient.zero_();
}

}  // namespace muster
