#include "worker/model/predictions.h"

#include <algorithm>
#include <ranges>
#include <set>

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

// Whether a sigmoid or a softmax lies between `value` and the last layer before it.
bool IsProbability(const Graph& graph, int value) {
  std::set<int> sources = {value};
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::none_of(node.Results(), [&](int it) { return sources.contains(it); }))
      continue;
    if (node.IsOneOf({"sigmoid", "softmax"})) return true;
    const std::vector<int> reads = node.Reads();
    if (std::ranges::any_of(reads, [&](int it) { return graph.IsTensor(it); })) continue;
    sources.insert(reads.begin(), reads.end());
  }
  return false;
}

bool HasRows(const Graph& graph, int value) {
  const std::vector<Extent>& shape = graph.values[value].shape;
  return !shape.empty() && CountsRows(graph, shape[0]);
}

// Labels for each position are left to the loss, since the model may shift them.
std::optional<Comparison> ComparisonOfReturned(const Graph& graph, bool for_classes) {
  const std::optional<size_t> output = FindReturnedPredictions(graph);
  const auto has_rows = [&](int value) { return HasRows(graph, value); };
  if (!output || std::ranges::count_if(graph.outputs, has_rows) > 1) return std::nullopt;
  Comparison found{.predictions = graph.outputs[*output]};
  if (for_classes && IsProbability(graph, found.predictions)) return std::nullopt;
  const std::vector<size_t> unused = InputsUnusedBy(graph, found.predictions);
  if (unused.size() != 1) return std::nullopt;
  found.labels = graph.inputs[unused.front()].value;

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
  found.kind = for_classes ? PredictionKind::kBinary : PredictionKind::kValues;
  return found;
}

}  // namespace

std::optional<size_t> FindReturnedPredictions(const Graph& graph) {
  for (size_t index = 1; index < graph.outputs.size(); ++index) {
    if (HasRows(graph, graph.outputs[index])) return index;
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
  std::vector<Comparison> losses = ComparisonsOfLosses(graph);
  std::erase_if(losses, [&](const Comparison& loss) {
    return (loss.kind != PredictionKind::kValues) != for_classes ||
           DependsOnTraining(graph, loss.labels);
  });
  const std::optional<Comparison> returned = ComparisonOfReturned(graph, for_classes);
  if (losses.size() == 1) {
    // A model that scales its labels for the loss scales its predictions back.
    const Aliases aliases(graph);
    const bool is_scaled_back =
        !for_classes && returned && returned->kind == PredictionKind::kValues &&
        aliases.Root(returned->predictions) != aliases.Root(losses[0].predictions);
    return is_scaled_back ? *returned : losses.front();
  }
  if (returned) return *returned;
  return Invalid("cannot tell what this model predicts; after the loss, return only ",
                 for_classes ? "the logits, without a sigmoid or softmax" : "the predictions",
                 ", and take the labels as the one input that they do not depend on");
}

void KeepOnlyPredictions(Graph& graph) {
  const std::optional<size_t> output = FindReturnedPredictions(graph);
  if (!output) return;
  std::ranges::fill(graph.outputs, int{graph.outputs[*output]});
  const Aliases aliases(graph);
  std::set<int> values = {graph.outputs.front()};
  std::set<int> memory = {aliases.Root(graph.outputs.front())};
  std::vector<Node> needed;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::none_of(node.Results(), [&](int it) { return values.contains(it); }) &&
        std::ranges::none_of(ChangedBy(node),
                             [&](int it) { return memory.contains(aliases.Root(it)); })) {
      continue;
    }
    if (node.region.condition != kNoValue) values.insert(node.region.condition);
    for (const int read : node.Reads()) {
      values.insert(read);
      memory.insert(aliases.Root(read));
    }
    needed.push_back(node);
  }
  graph.nodes.assign(needed.rbegin(), needed.rend());
}

}  // namespace muster
