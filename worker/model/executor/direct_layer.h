#pragma once

#include <memory>
#include <span>

#include "worker/model/executor/layer_runner.h"
#include "worker/model/executor/value.h"
#include "worker/model/graph/graph.h"

namespace muster {

// A layer with a hand-written backward pass, which allocates nothing and writes gradients straight
// into their buffers. Autograd would cost most of a small model's step. Null unless the layer is
// all float32 `linear` and `relu`.
std::unique_ptr<LayerRunner> MakeDirectLayer(const Graph& graph, const Layer& layer,
                                             std::span<Value> values, NodeObserver* observer);

}  // namespace muster
