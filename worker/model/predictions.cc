#include "worker/model/predictions.h"

#include <algorithm>
#include <ranges>

#include "common/base/status.h"
#include "worker/model/graph/aliases.h"
#include "worker/model/graph/needs.h"
#include "worker/model/graph/roles.h"

namespace muster {
namespace {

PredictionKind KindOfLoss(const Node& node) {
  if (node.IsOneOf({"cross_entropy_loss", "nll_loss_nd", "nll_loss"})) {
    return PredictionKind::kClasses;
  }
  if (node.op == "binary_cross_entropy_with_logits") return PredictionKind::kBinary;
  return node.IsOneOf({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
             ? PredictionKind::kValues
             : PredictionKind::kNone;
}

std::vector<Comparison> ComparisonsOfLosses(const Graph& graph) {
  std::vector<Comparison> found;
  for (const Node& node : graph.nodes) {
    const PredictionKind kind = KindOfLoss(node);
    if (kind == PredictionKind::kNone) continue;
    const int labels = node.Find("target")->value;
    // Such targets are shares, as in distillation.
    if (kind == PredictionKind::kClasses && graph.values[labels].floating()) continue;
    found.push_back({kind, node.arguments.front().value, labels});
    if (const auto ignored = node.Number("ignore_index")) {
      found.back().ignore_index = static_cast<int64_t>(*ignored);
    }
  }
  return found;
}

// The sizes after the rows, without those of 1.
std::vector<std::pair<int64_t, std::string>> SizesOfRow(const ValueInfo& value) {
  std::vector<std::pair<int64_t, std::string>> sizes;
  for (const Extent& extent : value.shape | std::views::drop(1)) {
    if (extent.most != 1) sizes.emplace_back(extent.least, extent.symbol);
  }
  return sizes;
}

// Whether `value` is a sigmoid's result, or a view of one.
bool IsProbability(const Graph& graph, int value) {
  const Aliases aliases(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.IsOneOf({"sigmoid"}) && aliases.Root(node.Results().front()) == aliases.Root(value);
  });
}

// Labels for each position are left to the loss, since the model may shift them.
std::optional<Comparison> ComparisonOfReturned(const Graph& graph,
                                               std::span<const Comparison> losses,
                                               bool for_classes) {
  const std::optional<size_t> output = FindReturnedPredictions(graph);
  if (!output) return std::nullopt;
  Comparison found{.predictions = graph.outputs[*output]};
  const std::vector<size_t> unused = InputsUnusedBy(graph, found.predictions);
  if (unused.size() != 1) return std::nullopt;
  found.labels = graph.inputs[unused.front()].value;
  if (!losses.empty()) found.ignore_index = losses.front().ignore_index;

  const ValueInfo& predictions = graph.values[found.predictions];
  const ValueInfo& labels = graph.values[found.labels];
  if (!predictions.floating()) return std::nullopt;
  if (SizesOfRow(predictions) != SizesOfRow(labels)) {
    if (labels.floating() || !SizesOfRow(labels).empty() || predictions.shape.size() != 2) {
      return std::nullopt;
    }
    found.kind = PredictionKind::kClasses;
    return found;
  }
  // What the model returns may be logits or probabilities, but its loss takes the logits.
  if (losses.size() == 1 && losses.front().kind == PredictionKind::kBinary) return std::nullopt;
  if (for_classes && IsProbability(graph, found.predictions)) return std::nullopt;
  found.kind = for_classes && losses.empty() ? PredictionKind::kBinary : PredictionKind::kValues;
  return found;
}

}  // namespace

std::optional<size_t> FindReturnedPredictions(const Graph& graph) {
  for (size_t index = 1; index < graph.outputs.size(); ++index) {
    const std::vector<Extent>& shape = graph.values[graph.outputs[index]].shape;
    if (!shape.empty() && CountsRows(graph, shape[0])) return index;
  }
  return std::nullopt;
}

std::vector<size_t> InputsUnusedBy(const Graph& graph, int value) {
  std::vector<size_t> unused;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (!DependsOn(graph, value, {graph.inputs[index].value})) unused.push_back(index);
  }
  return unused;
}

absl::StatusOr<Comparison> FindComparison(const Graph& graph, bool for_classes) {
  const std::vector<Comparison> losses = ComparisonsOfLosses(graph);
  if (const std::optional<Comparison> found = ComparisonOfReturned(graph, losses, for_classes))
    return *found;
  if (losses.size() == 1) return losses.front();
  return Invalid(
      "cannot tell what this model predicts; return the logits after the loss, and take the "
      "labels as the one input that they do not depend on");
}

}  // namespace muster
