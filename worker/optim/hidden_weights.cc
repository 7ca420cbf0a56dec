#include "worker/optim/hidden_weights.h"

#include <ranges>

#include "worker/model/graph/roles.h"

namespace muster {
namespace {

// For each value, the parameter of two or more dimensions that it is, or is a view or a cast of.
std::vector<int> TraceWeights(const Graph& graph) {
  std::vector<int> weights(graph.values.size(), kNoValue);
  for (int index = 0; const GraphTensor& tensor : graph.tensors) {
    if (tensor.shape.size() >= 2 && at::isFloatingType(tensor.type)) weights[index] = index;
    ++index;
  }
  for (const Node& node : graph.nodes) {
    const bool passes_on =
        node.IsOneOf({"t", "transpose", "permute", "numpy_T", "mT", "contiguous", "to", "_to_copy",
                      "type_as", "split", "split_with_sizes", "chunk", "slice"});
    if (!passes_on) continue;
    const int source = node.arguments.front().value;
    if (source == kNoValue) continue;
    for (const int result : node.Results()) weights[result] = weights[source];
  }
  return weights;
}

}  // namespace

std::vector<bool> FindHiddenWeights(const Graph& graph) {
  const std::vector<int> weights = TraceWeights(graph);
  std::vector<bool> hidden(graph.tensors.size());
  std::vector<bool> excluded(graph.tensors.size());
  // Whether a layer with weights uses the value, or one that follows from it.
  std::vector<bool> feeds_layer(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    bool feeds = false;
    for (const int result : node.Results()) feeds = feeds || feeds_layer[result];
    const bool multiplies =
        node.IsOneOf({"linear", "addmm", "mm", "matmul", "linear_cross_entropy"});
    const bool looks_up = node.IsOneOf({"embedding", "embedding_bag"});
    const std::vector<int> used = ValuesUsed(node);
    bool has_weights = false;
    for (const int value : used) {
      const int weight = weights[value];
      if (weight == kNoValue) continue;
      has_weights = true;
      if (multiplies && feeds) hidden[weight] = true;
      if (looks_up || (multiplies && !feeds)) excluded[weight] = true;
    }
    // A bias or a gain behind the output layer is no layer, whatever its shape.
    const bool is_layer = has_weights && !looks_up && !node.IsOneOf({"add", "sub", "mul", "div"});
    if (!feeds && !is_layer) continue;
    for (const int value : used) feeds_layer[value] = true;
  }
  for (size_t index = 0; index < hidden.size(); ++index) {
    if (excluded[index]) hidden[index] = false;
  }
  return hidden;
}

}  // namespace muster
