#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/model/executor/layer_runner.h"
#include "worker/model/executor/value.h"
#include "worker/model/graph/graph.h"

namespace muster {

// Runs a graph forward and backward on one device, layer by layer. It never changes the state that
// it is given. A failure of the model's operators throws ModelError, and ruins the executor.
class Executor {
 public:
  // A model's buffer, such as a running mean. The graph changes `working`, a copy of `original`.
  struct Buffer {
    at::Tensor original;
    at::Tensor working;
  };

  // `state` has all of the graph's tensors but its constants. Gradients are written straight into
  // `gradients`, which is empty unless `options.training`.
  Executor(const Graph& graph, const TensorsByName& state, const TensorsByName& gradients,
           const RunOptions& options);

  // Resets the buffers.
  void BeginStep();
  // A pass is this, each layer forward in order and, in training, each backward in reverse order.
  void BeginPass(std::span<const at::Tensor> inputs, const RandomKey& random_key);
  void ForwardLayer(int layer);
  // BeginPass, and all layers forward.
  void Forward(std::span<const at::Tensor> inputs, const RandomKey& random_key);
  void BackwardLayer(int layer) { layers_[layer]->Backward(); }
  // Zeroes the gradient if no backward pass has written it. The next one overwrites it.
  void FinishGradient(int tensor);

  int layers() const { return static_cast<int>(layers_.size()); }
  // These are valid after the last layer has run. The caller fills in the first one's gradient.
  std::span<Value* const> outputs() const { return outputs_; }
  std::span<const Buffer> buffers() const { return buffers_; }

 private:
  const Graph& graph_;
  std::vector<Value> values_;
  std::vector<c10::IValue> frame_;
  std::vector<std::unique_ptr<LayerRunner>> layers_;
  // For each layer, the values that can be freed after it because no backward pass follows.
  std::vector<std::vector<int>> dying_;
  std::vector<Value*> outputs_;
  std::vector<Buffer> buffers_;
  RandomKey random_key_;
};

}  // namespace muster
