#pragma once

#include <memory>
#include <span>

#include "worker/model/executor/keyed_random.h"
#include "worker/model/executor/node_observer.h"
#include "worker/model/executor/value.h"
#include "worker/model/graph/graph.h"

namespace muster {

struct RunOptions {
  at::Device device = at::kCPU;
  // Whether there will be backward passes.
  bool training = false;
  bool bfloat16 = false;
  bool recompute = false;
  NodeObserver* observer = nullptr;
  // Whenever this is not empty, the input is one row that holds rows of these lengths, and none of
  // them attends to another.
  const std::vector<int64_t>* joined_lengths = nullptr;
};

// Runs one layer on an executor's values.
class LayerRunner {
 public:
  virtual ~LayerRunner() = default;
  // `random_key` decides all that the layer draws.
  virtual void Forward(const RandomKey& random_key) = 0;
  // Takes the gradients of the layer's outputs, and adds to those of its inputs.
  virtual void Backward() = 0;
};

// A layer with a hand-written backward pass, which allocates nothing and writes gradients straight
// into their buffers. Autograd would cost most of a small model's step. Null unless the layer is
// all float32 `linear` and `relu`.
std::unique_ptr<LayerRunner> MakeDirectLayer(const Graph& graph, const Layer& layer,
                                             std::span<Value> values, NodeObserver* observer);

// A layer that calls its nodes through ATen's dispatcher, and leaves backward to eager autograd.
// Each layer has an autograd graph of its own, so that its caller can act between any two.
// `frame` is scratch space of the size of `values`, which all layers may share.
std::unique_ptr<LayerRunner> MakeAutogradLayer(const Graph& graph, const Layer& layer,
                                               std::span<Value> values,
                                               std::span<c10::IValue> frame,
                                               const RunOptions& options);

}  // namespace muster
