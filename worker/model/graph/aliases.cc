#include "worker/model/graph/aliases.h"

#include <algorithm>
#include <numeric>

#include <ATen/core/function_schema.h>

namespace muster {
namespace {

// Their schemas do not say that they may return an argument, or a view of it.
bool HidesAlias(const Node& node) {
  const bool one_operand = node.op == "einsum" && node.Reads().size() == 1;
  return one_operand || node.op.ends_with("dropout") ||
         node.IsOneOf({"broadcast_tensors", "meshgrid", "atleast_1d", "atleast_2d", "atleast_3d",
                       "sum_to_size", "choose"});
}

}  // namespace

std::vector<int> ViewedBy(const Node& node) {
  if (node.op == "type_as") return node.arguments[0].Values();
  if (HidesAlias(node)) return node.Reads();
  std::vector<int> viewed;
  for (size_t index = 0; node.schema != nullptr && index < node.arguments.size(); ++index) {
    if (node.schema->arguments()[index].alias_info() == nullptr) continue;
    std::ranges::copy(node.arguments[index].Values(), std::back_inserter(viewed));
  }
  return viewed;
}

std::vector<int> ChangedBy(const Node& node) {
  // The schemas of the norms do not say that they update their statistics.
  const bool tracks = node.Number("training") == 1 || node.Number("use_input_stats") == 1;
  std::vector<int> changed;
  for (size_t index = 0; node.schema != nullptr && index < node.arguments.size(); ++index) {
    const c10::Argument& declared = node.schema->arguments()[index];
    if ((declared.alias_info() != nullptr && declared.alias_info()->isWrite()) ||
        (tracks && declared.name().starts_with("running_"))) {
      std::ranges::copy(node.arguments[index].Values(), std::back_inserter(changed));
    }
  }
  return changed;
}

Aliases::Aliases(const Graph& graph)
    : roots_(graph.values.size()), last_changes_(graph.values.size(), -1) {
  std::iota(roots_.begin(), roots_.end(), 0);
  const auto find = [&](int value) {
    while (roots_[value] != value) value = roots_[value] = roots_[roots_[value]];
    return value;
  };
  for (const Node& node : graph.nodes) {
    std::vector<int> shared = ViewedBy(node);
    if (shared.empty()) continue;
    std::ranges::copy(node.Results(), std::back_inserter(shared));
    std::erase_if(shared, [&](int value) { return !graph.values[value].type; });
    for (const int value : shared) {
      const auto [low, high] = std::minmax({find(shared.front()), find(value)});
      roots_[high] = low;
    }
  }
  for (int value = 0; value < std::ssize(roots_); ++value) roots_[value] = find(value);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const int value : ChangedBy(graph.nodes[index])) last_changes_[Root(value)] = index;
  }
}

}  // namespace muster
