#include "worker/model/fuse_loss.h"

#include <algorithm>
#include <optional>

#include <ATen/core/Reduction.h>

#include "worker/model/executor/linear_cross_entropy.h"
#include "worker/model/graph/aliases.h"
#include "worker/model/loss_count.h"

namespace muster {
namespace {

// With fewer, the logits are no larger than the model's other activations.
constexpr int64_t kLeastClasses = 128;

// The nodes that make the logits of a loss.
struct OutputLayer {
  int linear = 0;
  // A slice that drops positions from the linear layer's result, as to shift them, or -1.
  int slice = -1;
  // Those after the two, which change only the shape or the type.
  std::vector<int> rest;
};

bool KeepsPositionsInOrder(const Node& node) {
  return !node.op.ends_with('_') &&
         node.IsOneOf({"view", "reshape", "flatten", "contiguous", "to", "alias", "clone"});
}

std::optional<OutputLayer> FindOutputLayer(const Graph& graph, int logits) {
  std::vector<int> readers(graph.values.size());
  std::vector<int> makers(graph.values.size(), -1);
  for (const int value : graph.outputs) ++readers[value];
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const int value : graph.nodes[index].Reads()) ++readers[value];
    for (const int value : graph.nodes[index].Results()) makers[value] = index;
  }
  if (graph.values[logits].shape.empty()) return std::nullopt;
  const Extent classes = graph.values[logits].shape.back();
  if (!classes.fixed() || classes.least < kLeastClasses) return std::nullopt;

  OutputLayer layer;
  for (int value = logits; makers[value] >= 0 && readers[value] == 1;) {
    const std::vector<Extent>& shape = graph.values[value].shape;
    const Node& node = graph.nodes[makers[value]];
    if (shape.empty() || !shape.back().fixed() || shape.back().least != classes.least ||
        node.schema == nullptr || node.region.no_grad || node.region.condition != kNoValue) {
      break;
    }
    if (node.op == "linear") {
      layer.linear = makers[value];
      // The fused node comes later, and must still see the same values.
      const Aliases aliases(graph);
      const auto changes = [&](int read) { return aliases.LastChange(read) > layer.linear; };
      if (std::ranges::any_of(node.Reads(), changes)) break;
      return layer;
    }
    // A slice of the classes would have changed their number.
    if (node.op == "slice" && layer.slice < 0 && node.Number("dim") == 1 && shape.size() == 3) {
      layer.slice = makers[value];
    } else if (KeepsPositionsInOrder(node) && (layer.slice < 0 || node.op == "to")) {
      layer.rest.push_back(makers[value]);
    } else {
      break;
    }
    value = node.arguments.front().value;
  }
  return std::nullopt;
}

// Returns the node for the loss. The nodes that it replaces lose their operator's name.
Node Fuse(Graph& graph, const OutputLayer& layer, const Argument& target, const Argument& reduction,
          const Argument& ignore_index) {
  Node& linear = graph.nodes[layer.linear];
  Argument input = linear.arguments[0];
  if (layer.slice >= 0) {
    Node& slice = graph.nodes[layer.slice];
    slice.arguments[0] = input;
    slice.module = linear.module;
    ValueInfo& sliced = graph.values[slice.Results().front()];
    sliced.shape.back() = graph.values[input.value].shape.back();
    sliced.type = graph.values[input.value].type;
    input = Argument::Of(slice.Results().front());
  }
  Node fused = LinearCrossEntropyNode();
  fused.arguments = {input,     linear.arguments[1], linear.arguments[2],      target,
                     reduction, ignore_index,        Argument::Constant(false)};
  fused.module = linear.module;
  fused.region = linear.region;
  linear.op.clear();
  for (const int index : layer.rest) graph.nodes[index].op.clear();
  return fused;
}

void DropReplacedNodes(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return node.op.empty(); });
}

bool IsPlainCrossEntropy(const Graph& graph, const Node& node) {
  return node.op == "cross_entropy_loss" && node.Find("weight")->is_none() &&
         node.Number("label_smoothing") == 0 && node.Number("ignore_index") &&
         (node.Number("reduction") == int{at::Reduction::Mean} ||
          node.Number("reduction") == int{at::Reduction::Sum}) &&
         !node.region.no_grad && node.region.condition == kNoValue &&
         graph.values[node.arguments[0].value].shape.size() == 2 &&
         graph.values[node.Find("target")->value].type == at::kLong;
}

}  // namespace

void FuseOwnLoss(Graph& graph) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& loss = graph.nodes[index];
    if (!IsPlainCrossEntropy(graph, loss)) continue;
    const std::optional<OutputLayer> layer = FindOutputLayer(graph, loss.arguments[0].value);
    if (!layer) continue;
    Node fused = Fuse(graph, *layer, *loss.Find("target"), *loss.Find("reduction"),
                      *loss.Find("ignore_index"));
    fused.results = loss.results;
    loss = std::move(fused);
  }
  DropReplacedNodes(graph);
}

bool FuseBuiltInLoss(Graph& graph) {
  std::vector<Extent> shape = graph.values[graph.outputs.front()].shape;
  if (shape.size() != 3) return false;
  const std::optional<OutputLayer> layer = FindOutputLayer(graph, graph.outputs.front());
  if (!layer) return false;
  shape.pop_back();
  const int labels = graph.AddValue({.type = at::kLong, .shape = shape});
  graph.inputs.push_back({"y", labels});
  Node fused = Fuse(graph, *layer, Argument::Of(labels), Argument::Constant(at::Reduction::Mean),
                    Argument::Constant(kIgnoredLabel));
  graph.outputs = {graph.AddValue({.type = at::kFloat})};
  fused.results = {graph.outputs};
  DropReplacedNodes(graph);
  graph.nodes.push_back(std::move(fused));
  AddLossCount(graph);
  return true;
}

void LeaveOutIgnoredLabels(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (Argument* may_wait = node.Find("may_wait")) *may_wait = Argument::Constant(true);
  }
}

}  // namespace muster
