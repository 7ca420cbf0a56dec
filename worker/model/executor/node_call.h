#pragma once

#include <span>
#include <vector>

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "worker/model/executor/boxed_call.h"
#include "worker/model/executor/layer_runner.h"
#include "worker/model/graph/graph.h"

namespace muster {

// A node that is ready to be called on one device.
class NodeCall {
 public:
  NodeCall(const Graph& graph, const Node* node, const RunOptions& options);

  // Reads its arguments from `frame`, which has a place for each of the graph's values, and puts
  // its results there. Changes the thread's autocast and grad mode.
  void Run(std::span<c10::IValue> frame, bool with_gradient, const RandomKey& random_key);

 private:
  c10::IValue Evaluate(size_t index, std::span<const c10::IValue> frame) const;
  void StoreResults(std::span<c10::IValue> frame);

  const Node* node_;
  at::Device device_;
  at::ScalarType autocast_;
  bool random_;
  BoxedCall call_;
  // The arguments that never change, and the places of the others.
  std::vector<c10::IValue> constants_;
  std::vector<size_t> variables_;
  std::vector<c10::IValue> stack_;
};

// A device's thread runs below autograd. This brings autograd back, and undoes what nodes change.
struct EagerMode {
  c10::impl::ForceDispatchKeyGuard keys{c10::default_included_set, c10::default_excluded_set};
  c10::AutoGradMode gradients{true};
};

}  // namespace muster
