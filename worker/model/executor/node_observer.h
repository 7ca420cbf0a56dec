#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

#include "worker/model/graph/graph.h"

namespace muster {

// Looks on while an executor trains, at an input of a node and the gradient of its result.
class NodeObserver {
 public:
  // Its argument has the result's elements in their order, but may have another shape.
  using OnGradient = std::function<void(const at::Tensor&)>;

  virtual ~NodeObserver() = default;
  // The value that it wants to see; kNoValue for a node that it does not watch.
  virtual int WatchedInput(const Node& node) const = 0;
  // May be called for a result that never gets a gradient. It must not keep or change `input`.
  virtual OnGradient Observe(const Node& node, const at::Tensor& input) = 0;
};

}  // namespace muster
