#include "worker/model/built_in.h"

#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "worker/model/archive/allowed_operators.h"
#include "worker/model/graph/layers.h"

namespace muster {
namespace {

int AddFloats(Graph& graph, size_t dimensions) {
  return graph.AddValue({.type = at::kFloat, .shape = std::vector<Extent>(dimensions)});
}

int AddNode(Graph& graph, const std::string& op, int layer, std::initializer_list<int> operands) {
  Node node = NodeFor("torch.ops.aten." + op + ".default").value();
  for (const int operand : operands) node.arguments.push_back(Argument::Of(operand));
  const int result = AddFloats(graph, 2);
  node.results = {{result}};
  node.module = absl::StrCat(layer);
  graph.nodes.push_back(std::move(node));
  return result;
}

}  // namespace

Model BuiltInModel(const v1::Model& spec, int64_t inputs, int64_t outputs) {
  std::vector<int64_t> widths = {inputs};
  widths.insert(widths.end(), spec.mlp().hidden().begin(), spec.mlp().hidden().end());
  widths.push_back(outputs);
  const int layers = static_cast<int>(widths.size()) - 1;

  Graph graph;
  for (int layer = 0; layer < layers; ++layer) {
    // In a Sequential, the ReLUs take the odd numbers.
    const std::string prefix = spec.has_mlp() ? absl::StrCat(2 * layer, ".") : "";
    const auto add = [&](const char* name, const std::vector<int64_t>& shape) {
      graph.tensors.push_back({.names = {prefix + name},
                               .shape = shape,
                               .initial_bound = 1 / std::sqrt(static_cast<double>(widths[layer]))});
      AddFloats(graph, shape.size());
    };
    add("weight", {widths[layer + 1], widths[layer]});
    add("bias", {widths[layer + 1]});
  }
  int value = AddFloats(graph, 2);
  graph.inputs = {{"x", value}};
  for (int layer = 0; layer < layers; ++layer) {
    value = AddNode(graph, "linear", layer, {value, 2 * layer, 2 * layer + 1});
    if (layer + 1 < layers) value = AddNode(graph, "relu", layer, {value});
  }
  graph.outputs = {value};
  CutIntoLayers(graph);
  return {
      .training = graph,
      .evaluation = graph,
      .description = absl::StrCat(spec.has_mlp() ? "mlp " : "linear ", absl::StrJoin(widths, "-"))};
}

}  // namespace muster
