#include <algorithm>

#include <ATen/core/function_schema.h>

#include "worker/model/executor/boxed_call.h"
#include "worker/model/graph/aliases.h"

namespace muster {
namespace {

// Whether the node would fail, or draw other numbers, if images were laid out differently.
bool DependsOnLayout(const Graph& graph, const Node& node) {
  if (node.schema == nullptr) return false;
  const std::string& name = node.schema->name();
  if (name == "aten::view" || name == "aten::view_as" || name == "aten::_unsafe_view" ||
      node.IsOneOf({"as_strided", "view_as_complex", "sym_stride"})) {
    return true;
  }
  const auto is_image = [&](int value) {
    const std::vector<Extent>& shape = graph.values[value].shape;
    // Stochastic depth draws one number for each row.
    return shape.size() == 4 && (shape[2].most > 1 || shape[3].most > 1);
  };
  return node.DrawsRandomNumbers() && std::ranges::any_of(node.Results(), is_image);
}

// In the other layout such a view would be a copy, and a write to it would be lost.
bool WritesThroughReshape(const Graph& graph) {
  const Aliases aliases(graph);
  for (int index = 0; const Node& node : graph.nodes) {
    const bool may_copy = node.IsOneOf({"flatten", "ravel", "reshape", "reshape_as", "contiguous"});
    if (may_copy && !node.Results().empty() && aliases.LastChange(node.Results().front()) > index)
      return true;
    ++index;
  }
  return false;
}

// GroupNorm's kernel for this layout sums less exactly, and without BatchNorm little is gained.
bool GainsFromChannelsLast(const Graph& graph) {
  return std::ranges::count(graph.nodes, "batch_norm", &Node::op) > 0 &&
         !WritesThroughReshape(graph) && std::ranges::none_of(graph.nodes, [&](const Node& node) {
           return node.op == "group_norm" || DependsOnLayout(graph, node);
         });
}

}  // namespace

BoxedCall WithChannelsLast(const Graph& graph, const Node& node, BoxedCall call) {
  if (node.op != "conv2d" || !GainsFromChannelsLast(graph)) return call;
  return [call = std::move(call)](std::vector<c10::IValue>& stack) {
    if (stack[0].toTensor().dim() == 4) {
      stack[0] = stack[0].toTensor().contiguous(at::MemoryFormat::ChannelsLast);
    }
    call(stack);
  };
}

}  // namespace muster
