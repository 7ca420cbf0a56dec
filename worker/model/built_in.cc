#include "worker/model/built_in.h"

#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace muster {

Graph BuiltInGraph(const v1::Model& model, int64_t inputs, int64_t outputs) {
  std::vector<int64_t> widths = {inputs};
  widths.insert(widths.end(), model.mlp().hidden().begin(), model.mlp().hidden().end());
  widths.push_back(outputs);
  const int layers = static_cast<int>(widths.size()) - 1;

  Graph graph{.description =
                  absl::StrCat(model.has_mlp() ? "mlp " : "linear ", absl::StrJoin(widths, "-"))};
  for (int layer = 0; layer < layers; ++layer) {
    // In a Sequential, the ReLUs take the odd numbers.
    const std::string prefix = model.has_mlp() ? absl::StrCat(2 * layer, ".") : "";
    const double bound = 1 / std::sqrt(static_cast<double>(widths[layer]));
    graph.parameters.push_back({prefix + "weight", {widths[layer + 1], widths[layer]}, bound});
    graph.parameters.push_back({prefix + "bias", {widths[layer + 1]}, bound});
  }
  for (int layer = 0; layer < layers; ++layer) {
    if (layer > 0) graph.nodes.push_back({"aten.relu", {graph.output()}});
    graph.nodes.push_back({"aten.linear", {graph.output(), 2 * layer, 2 * layer + 1}});
  }
  return graph;
}

}  // namespace muster
