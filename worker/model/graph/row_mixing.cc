#include "worker/model/graph/row_mixing.h"

#include <algorithm>
#include <ranges>

#include "worker/model/graph/needs.h"
#include "worker/model/graph/roles.h"

namespace muster {
namespace {

// A size that is computed from others, or that the data decides, may hold the rows too.
bool MayHaveRows(const Graph& graph, int value) {
  return std::ranges::any_of(graph.values[value].shape, [&](const Extent& size) {
    return !size.fixed() &&
           (size.symbol.empty() || size.symbol.starts_with("u") || CountsRows(graph, size));
  });
}

bool PairsRows(const Graph& graph, int value) {
  const auto is_rows = [&](const Extent& size) { return CountsRows(graph, size); };
  return graph.values[value].floating() &&
         std::ranges::count_if(graph.values[value].shape, is_rows) > 1;
}

// For each value, whether both the rows and a trained parameter have a say in it, and it has no
// dimension for the rows.
std::vector<bool> FindTotals(const Graph& graph) {
  std::vector<bool> trained(graph.values.size());
  for (int tensor = 0; graph.IsTensor(tensor); ++tensor) {
    trained[tensor] = graph.tensors[tensor].role == TensorRole::kTrained;
  }
  const std::vector<bool> of_training = MarkDependents(graph, trained);
  const std::vector<bool> of_rows = ValuesOfData(graph);
  std::vector<bool> totals(graph.values.size());
  for (int value = 0; value < std::ssize(totals); ++value) {
    totals[value] = of_rows[value] && of_training[value] && graph.values[value].floating() &&
                    !MayHaveRows(graph, value);
  }
  return totals;
}

bool UsesTotalsLinearly(const Graph& graph, const Node& node, const std::vector<bool>& totals) {
  const auto is_total = [&](int value) -> bool { return totals[value]; };
  const auto used = std::ranges::count_if(ValuesUsed(node), is_total);
  if (used == 0) return true;
  if (std::ranges::any_of(node.Results(), [&](int value) { return MayHaveRows(graph, value); })) {
    return false;
  }
  if (node.IsOneOf({"mul"})) return used == 1;
  if (node.IsOneOf({"div"})) return std::ranges::none_of(node.arguments.at(1).Values(), is_total);
  // The other operators that count as linear.
  return node.IsOneOf({"add",     "alias",  "cat",     "clone",   "contiguous", "copy",
                       "detach",  "expand", "flatten", "mean",    "nan_to_num", "neg",
                       "reshape", "rsub",   "select",  "slice",   "squeeze",    "stack",
                       "sub",     "sum",    "to",      "type_as", "unbind",     "unsqueeze",
                       "view",    "where"});
}

}  // namespace

bool MixesRows(const Graph& graph) {
  const std::vector<bool> totals = FindTotals(graph);
  std::vector<bool> needed(graph.values.size());
  needed[graph.outputs.front()] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    const std::vector<int> results = node.Results();
    if (std::ranges::none_of(results, [&](int value) -> bool { return needed[value]; })) continue;
    if (!UsesTotalsLinearly(graph, node, totals) ||
        std::ranges::any_of(results, [&](int value) { return PairsRows(graph, value); })) {
      return true;
    }
    for (const int value : ValuesUsed(node)) needed[value] = true;
  }
  return false;
}

}  // namespace muster
