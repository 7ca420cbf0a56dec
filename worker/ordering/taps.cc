#include "worker/ordering/taps.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "worker/graph/needs.h"

namespace muster {
namespace {

class TapFinder {
 public:
  explicit TapFinder(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      for (const int result : node.Results()) makers_[result] = &node;
    }
  }

  std::optional<Tap> TapAt(const Node& node) const {
    const auto value = [&](size_t index) {
      return index < node.arguments.size() ? node.arguments[index].value : kNoValue;
    };
    Tap tap{.kind = Tap::Kind::kLinear, .input = value(0), .weight = value(1), .bias = value(2)};
    if (node.op == "addmm" && node.Number("alpha") == 1 && node.Number("beta") == 1) {
      tap = {.kind = Tap::Kind::kAddmm, .input = value(1), .weight = value(2), .bias = value(0)};
    } else if (node.op == "embedding" && node.Number("scale_grad_by_freq") == 0) {
      tap = {.kind = Tap::Kind::kEmbedding, .input = value(1), .weight = value(0)};
    } else if (IsPlainConvolution(node)) {
      tap.kind = Tap::Kind::kConvolution;
    } else if (node.op != "linear") {
      return std::nullopt;
    }
    if (tap.input == kNoValue || tap.weight == kNoValue || node.Results().size() != 1) {
      return std::nullopt;
    }
    const bool is_convolution = tap.kind == Tap::Kind::kConvolution;
    const std::optional<bool> rows_last =
        RowsLast(tap.input, Rank(tap.input) - (tap.kind == Tap::Kind::kEmbedding ? 0 : 1));
    if (!rows_last || Rank(tap.weight) != (is_convolution ? Rank(tap.input) : 2) ||
        (is_convolution && *rows_last)) {
      return std::nullopt;
    }
    tap.rows_last = *rows_last;
    const int64_t outputs = Size(tap.weight, tap.kind == Tap::Kind::kAddmm ? 1 : 0);
    if (!IsTrained(tap.bias) || Rank(tap.bias) != 1 || Size(tap.bias, 0) != outputs) {
      tap.bias = kNoValue;
    }
    if (!IsTrained(tap.weight)) tap.weight = kNoValue;
    return tap;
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

std::map<const Node*, Tap> FindTaps(const Graph& graph) {
  const TapFinder finder(graph);
  std::map<const Node*, Tap> taps;
  std::set<int> used_otherwise;
  for (const Node& node : graph.nodes) {
    // No gradient comes of these.
    if (node.region.no_grad || node.op == "sym_size") continue;
    const std::optional<Tap> tap = finder.TapAt(node);
    if (tap) taps.emplace(&node, *tap);
    for (const int read : node.Reads()) {
      if (!tap || read == tap->input || (read != tap->weight && read != tap->bias)) {
        used_otherwise.insert(read);
      }
    }
  }
  for (auto& [node, tap] : taps) {
    if (used_otherwise.contains(tap.weight)) tap.weight = kNoValue;
    if (used_otherwise.contains(tap.bias)) tap.bias = kNoValue;
  }
  std::erase_if(taps, [](const auto& entry) {
    return entry.second.weight == kNoValue && entry.second.bias == kNoValue;
  });
  return taps;
}

}  // namespace muster
