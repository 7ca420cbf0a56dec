#include "worker/model/graph/roles.h"

#include <algorithm>
#include <ranges>

#include "common/base/status.h"
#include "worker/model/graph/aliases.h"

namespace muster {
namespace {

// The values to which `node` may pass a gradient.
std::vector<int> DifferentiableReads(const Node& node) {
  if (node.op.starts_with("detach")) return {};
  // Even without gradients, a tensor that is changed in place keeps its history.
  return node.region.no_grad ? ViewedBy(node) : ValuesUsed(node);
}

// Errs towards true: a parameter that is wrongly thought to be used only gets a zero gradient.
std::vector<bool> ValuesWithGradient(const Graph& graph, const Aliases& aliases) {
  std::vector<bool> values(graph.values.size());
  std::vector<bool> memory(graph.values.size());
  const auto mark = [&](int value) {
    if (graph.values[value].floating()) values[value] = memory[aliases.Root(value)] = true;
  };
  mark(graph.outputs.front());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (std::ranges::any_of(node.Results(), [&](int value) -> bool { return values[value]; }) ||
        std::ranges::any_of(ChangedBy(node),
                            [&](int value) -> bool { return memory[aliases.Root(value)]; })) {
      std::ranges::for_each(DifferentiableReads(node), mark);
    }
  }
  return values;
}

}  // namespace

std::vector<int> ValuesUsed(const Node& node) {
  if (node.op.starts_with("sym_") && node.schema != nullptr) return {};
  if (node.op.starts_with("new_") || node.op.ends_with("_like")) return {};
  if (node.op.ends_with("_as") || node.op == "to") return node.arguments[0].Values();
  return node.Reads();
}

std::vector<bool> MarkDependents(const Graph& graph, std::vector<bool> marks) {
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(ValuesUsed(node), [&](int value) -> bool { return marks[value]; }))
      continue;
    for (const int value : node.Results()) marks[value] = true;
  }
  return marks;
}

std::vector<bool> ValuesOfData(const Graph& graph) {
  std::vector<bool> inputs(graph.values.size());
  for (const Graph::Input& input : graph.inputs) inputs[input.value] = true;
  return MarkDependents(graph, std::move(inputs));
}

bool DependsOn(const Graph& graph, int value, const std::vector<int>& sources) {
  const Aliases aliases(graph);
  std::vector<bool> values(graph.values.size());
  // Memory into which a dependent value has been written, through any of its views.
  std::vector<bool> memory(graph.values.size());
  for (const int source : sources) values[source] = true;
  const auto depends = [&](int read) -> bool { return values[read] || memory[aliases.Root(read)]; };
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(ValuesUsed(node), depends)) continue;
    // mse_loss broadcasts its arguments together, and an export then returns the results instead.
    const std::vector<int> reads = node.Reads();
    const std::vector<int> results = node.Results();
    const bool is_by_item = node.op == "broadcast_tensors" && reads.size() == results.size();
    for (size_t item = 0; item < results.size(); ++item) {
      values[results[item]] = !is_by_item || depends(reads[item]);
    }
    for (const int changed : ChangedBy(node)) memory[aliases.Root(changed)] = true;
  }
  return depends(value);
}

bool DependsOnTraining(const Graph& graph, int value) {
  std::vector<int> trained;
  for (int tensor = 0; graph.IsTensor(tensor); ++tensor) {
    if (graph.tensors[tensor].role == TensorRole::kTrained) trained.push_back(tensor);
  }
  return DependsOn(graph, value, trained);
}

std::vector<std::string> UsedOnlyWithoutGradient(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.region.no_grad; })) {
    return {};
  }
  Graph open = graph;
  for (Node& node : open.nodes) node.region.no_grad = false;
  const Aliases aliases(graph);
  const std::vector<bool> has_gradient = ValuesWithGradient(graph, aliases);
  const std::vector<bool> would_have = ValuesWithGradient(open, aliases);
  std::vector<std::string> names;
  for (int value = 0; graph.IsTensor(value); ++value) {
    const GraphTensor& tensor = graph.tensors[value];
    if (tensor.role == TensorRole::kTrained && would_have[value] && !has_gradient[value]) {
      names.push_back(tensor.names.front());
    }
  }
  return names;
}

absl::StatusOr<std::vector<std::string>> AssignRoles(Graph& graph) {
  const Aliases aliases(graph);
  const std::vector<bool> has_gradient = ValuesWithGradient(graph, aliases);
  std::vector<std::string> unused;
  for (int value = 0; graph.IsTensor(value); ++value) {
    GraphTensor& tensor = graph.tensors[value];
    const bool trained = tensor.role == TensorRole::kTrained;
    if (at::isComplexType(tensor.type) && tensor.in_state_dict) {
      return Invalid(tensor.names.front(), " is complex; keep it as view_as_real gives it");
    }
    if (aliases.LastChange(value) >= 0) {
      if (trained) {
        return Invalid("the forward pass changes the parameter ", tensor.names.front(),
                       " in place, as an Embedding with max_norm does; export it without that");
      }
      tensor.role = TensorRole::kBuffer;
    } else if (trained && !has_gradient[value]) {
      tensor.role = TensorRole::kFixed;
      unused.push_back(tensor.names.front());
    } else if (trained && tensor.type != at::kFloat) {
      return Invalid("the parameter ", tensor.names.front(), " has the type ",
                     c10::toString(tensor.type),
                     "; export module.float(), and set `precision: bfloat16` for speed");
    }
  }
  return unused;
}

}  // namespace muster
