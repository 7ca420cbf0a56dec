#pragma once

#include <memory>
#include <span>

#include "worker/model/executor/layer_runner.h"
#include "worker/model/executor/value.h"
#include "worker/model/graph/graph.h"

namespace muster {

// A layer that calls its nodes through ATen's dispatcher, and leaves backward to eager autograd.
// Each layer has an autograd graph of its own, so that its caller can act between any two.
// `frame` is scratch space of the size of `values`, which all layers may share.
std::unique_ptr<LayerRunner> MakeAutogradLayer(const Graph& graph, const Layer& layer,
                                               std::span<Value> values,
                                               std::span<c10::IValue> frame,
                                               const RunOptions& options);

}  // namespace muster
