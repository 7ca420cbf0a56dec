#include "worker/model/sketch/gradient_probes.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "worker/model/graph/needs.h"

namespace muster {
namespace {

// Works out whether a node of a graph can be a GradientProbe.
class ProbeFinder {
 public:
  explicit ProbeFinder(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      for (const int result : node.Results()) makers_[result] = &node;
    }
  }

  std::optional<GradientProbe> ProbeAt(const Node& node) const {
    const auto value = [&](size_t index) {
      return index < node.arguments.size() ? node.arguments[index].value : kNoValue;
    };
    GradientProbe probe{.kind = GradientProbe::Kind::kLinear,
                        .input = value(0),
                        .weight = value(1),
                        .bias = value(2)};
    if (node.op == "addmm" && node.Number("alpha") == 1 && node.Number("beta") == 1) {
      probe = {.kind = GradientProbe::Kind::kAddmm,
               .input = value(1),
               .weight = value(2),
               .bias = value(0)};
    } else if (node.op == "embedding" && node.Number("scale_grad_by_freq") == 0) {
      probe = {.kind = GradientProbe::Kind::kEmbedding, .input = value(1), .weight = value(0)};
    } else if (IsPlainConvolution(node)) {
      probe.kind = GradientProbe::Kind::kConvolution;
    } else if (node.op != "linear") {
      return std::nullopt;
    }
    if (probe.input == kNoValue || probe.weight == kNoValue || node.Results().size() != 1) {
      return std::nullopt;
    }
    const bool is_convolution = probe.kind == GradientProbe::Kind::kConvolution;
    const std::optional<bool> rows_last = RowsLast(
        probe.input, Rank(probe.input) - (probe.kind == GradientProbe::Kind::kEmbedding ? 0 : 1));
    if (!rows_last || Rank(probe.weight) != (is_convolution ? Rank(probe.input) : 2) ||
        (is_convolution && *rows_last)) {
      return std::nullopt;
    }
    probe.rows_last = *rows_last;
    const int64_t outputs = Size(probe.weight, probe.kind == GradientProbe::Kind::kAddmm ? 1 : 0);
    if (!IsTrained(probe.bias) || Rank(probe.bias) != 1 || Size(probe.bias, 0) != outputs) {
      probe.bias = kNoValue;
    }
    if (!IsTrained(probe.weight)) probe.weight = kNoValue;
    return probe;
  }

 private:
  static bool IsPlainConvolution(const Node& node) {
    const auto is_constant = [](const Argument& argument) { return argument.Values().empty(); };
    return (node.op == "conv1d" || node.op == "conv2d" || node.op == "conv3d") &&
           node.Number("groups") == 1 &&
           std::ranges::all_of(std::span(node.arguments).subspan(3), is_constant);
  }

  // The value of which the node makes each line of a matrix from the same line; or kNoValue.
  static int RowWiseSource(const Node& node) {
    static const std::set<std::string, std::less<>> kRowWise = {
        "add", "contiguous", "dropout", "gelu", "layer_norm", "linear",
        "mul", "relu",       "sigmoid", "silu", "tanh",       "to"};
    if (node.op == "addmm") return node.arguments[1].value;
    return kRowWise.contains(node.op) ? node.arguments[0].value : kNoValue;
  }

  int Rank(int value) const { return static_cast<int>(graph_.values[value].shape.size()); }
  int64_t Size(int value, int dimension) const {
    return graph_.IsTensor(value) ? graph_.tensors[value].shape[dimension]
                                  : graph_.values[value].shape[dimension].least;
  }
  bool IsTrained(int value) const {
    return value != kNoValue && graph_.IsTensor(value) &&
           graph_.tensors[value].role == TensorRole::kTrained;
  }

  // Of the value's first `leading` dimensions. Unset if the rows are neither first nor last.
  std::optional<bool> RowsLast(int value, int leading) const {
    if (leading < 1) return std::nullopt;
    // A built-in model has no symbols, and nothing but rows of features.
    if (graph_.values[graph_.inputs.front().value].shape.front().symbol.empty()) return false;
    const std::vector<Extent>& shape = graph_.values[value].shape;
    if (CountsRows(graph_, shape.front())) return false;
    if (CountsRows(graph_, shape[leading - 1])) return true;
    const auto maker = makers_.find(value);
    if (maker == makers_.end()) return std::nullopt;
    const Node& node = *maker->second;
    if (const int source = RowWiseSource(node); source != kNoValue) {
      const bool same_rows = leading == 1 && Rank(source) == 2 && Rank(value) == 2 &&
                             !graph_.IsTensor(source) &&
                             !graph_.values[source].shape.front().fixed();
      return same_rows ? RowsLast(source, leading) : std::nullopt;
    }
    // A reshape keeps the order of the elements, so it keeps the rows outermost, or innermost as
    // long as it keeps the last dimension.
    if (node.op != "view" && node.op != "reshape" && node.op != "flatten") return std::nullopt;
    const int source = node.arguments.front().value;
    const std::vector<Extent>& before = graph_.values[source].shape;
    if (!before.empty() && CountsRows(graph_, before.front())) return false;
    // As attention merges its heads: [T, rows, heads, size] to [T * rows, width].
    const bool same_width = leading < Rank(value) && before.size() > 2 &&
                            CountsRows(graph_, before[1]) && shape.back().fixed() &&
                            Width(std::span(before).subspan(2)) == shape.back().least;
    return same_width ? std::optional(true) : std::nullopt;
  }

  // 0 unless all are fixed.
  static int64_t Width(std::span<const Extent> extents) {
    int64_t width = 1;
    for (const Extent& extent : extents) width *= extent.fixed() ? extent.least : 0;
    return width;
  }

  const Graph& graph_;
  std::map<int, const Node*> makers_;
};

}  // namespace

std::map<const Node*, GradientProbe> FindProbes(const Graph& graph) {
  const ProbeFinder finder(graph);
  std::map<const Node*, GradientProbe> probes;
  std::set<int> used_otherwise;
  for (const Node& node : graph.nodes) {
    // No gradient comes of these.
    if (node.region.no_grad || node.op == "sym_size") continue;
    const std::optional<GradientProbe> probe = finder.ProbeAt(node);
    if (probe) probes.emplace(&node, *probe);
    for (const int read : node.Reads()) {
      if (!probe || read == probe->input || (read != probe->weight && read != probe->bias)) {
        used_otherwise.insert(read);
      }
    }
  }
  for (auto& [node, probe] : probes) {
    if (used_otherwise.contains(probe.weight)) probe.weight = kNoValue;
    if (used_otherwise.contains(probe.bias)) probe.bias = kNoValue;
  }
  std::erase_if(probes, [](const auto& entry) {
    return entry.second.weight == kNoValue && entry.second.bias == kNoValue;
  });
  return probes;
}

}  // namespace muster
