#include "worker/graph/loss_count.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <ATen/core/Reduction.h>
#include <ATen/core/function_schema.h>
#include <absl/strings/strip.h>

#include "worker/graph/roles.h"

namespace muster {
namespace {

using NodeFor = absl::FunctionRef<Node(const std::string&)>;

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, absl::StripSuffix(node.op, "_")) > 0;
}

int ValueOf(const Node& node, std::string_view argument) {
  const Argument* found = node.Find(argument);
  return found == nullptr ? kNoValue : found->value;
}

class CountFinder {
 public:
  CountFinder(Graph& graph, NodeFor node_for)
      : graph_(graph), node_for_(node_for), makers_(graph.values.size(), -1) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const int value : graph.nodes[index].Results()) makers_[value] = index;
    }
  }

  // That of the first of the loss's terms that has one.
  int Find() {
    std::vector<int> terms = {graph_.outputs.front()};
    for (std::set<int> seen; !terms.empty();) {
      const int term = terms.back();
      terms.pop_back();
      const std::optional<Node> node = MakerOf(term);
      if (!node || !seen.insert(term).second) continue;
      if (const int count = CountOf(*node); count != kNoValue) return count;
      if (!IsOneOf(*node, {"add", "sub", "mul", "div", "neg", "to", "type_as", "clone", "mean",
                           "sum", "squeeze", "nan_to_num"})) {
        continue;
      }
      const std::vector<int> reads = node->Reads();
      terms.insert(terms.end(), reads.rbegin(), reads.rend());
    }
    return kNoValue;
  }

 private:
  // A copy, since nodes are appended meanwhile. Unset unless `value` is a scalar tensor.
  std::optional<Node> MakerOf(int value) const {
    if (value == kNoValue || makers_[value] < 0 || !graph_.values[value].shape.empty()) return {};
    const Node& node = graph_.nodes[makers_[value]];
    if (node.schema == nullptr || node.region.condition != kNoValue) return {};
    return node;
  }

  int CountOf(const Node& node) {
    if (IsOneOf(node, {"div", "true_divide", "divide"})) return Divisor(ValueOf(node, "other"));
    if (node.op != "mean" && node.Number("reduction") != at::Reduction::Mean) return kNoValue;
    const int target = ValueOf(node, "target");
    if (node.Find("ignore_index") != nullptr && target != kNoValue &&
        !graph_.values[target].floating()) {
      return WeightOfLabels(node, target);
    }
    // A mask has picked the terms of such a mean.
    const int terms = ValueOf(node, "self");
    const auto is_picked = [](const Extent& size) {
      return !size.fixed() && size.symbol.starts_with("u");
    };
    if (terms == kNoValue || std::ranges::none_of(graph_.values[terms].shape, is_picked)) {
      return kNoValue;
    }
    return Append("sym_numel.default", {Argument::Of(terms)});
  }

  // Without what keeps it from being zero.
  int Divisor(int value) {
    if (value == kNoValue || !graph_.values[value].shape.empty() || graph_.IsTensor(value) ||
        DependsOnTraining(graph_, value)) {
      return kNoValue;
    }
    for (std::optional<Node> node = MakerOf(value); node; node = MakerOf(value)) {
      if (!IsOneOf(*node, {"clamp", "clamp_min", "clip", "add", "to"}) ||
          node->Reads().size() != 1 || ValueOf(*node, "self") == kNoValue) {
        break;
      }
      if (node->op.starts_with("add") && node->Number("other").value_or(1) > kMaxEpsilon) break;
      value = ValueOf(*node, "self");
    }
    return value;
  }

  int WeightOfLabels(const Node& loss, int target) {
    const auto of = Argument::Of;
    int counted = Append("ne.Scalar", {of(target), *loss.Find("ignore_index")});
    if (const int weight = ValueOf(loss, "weight"); weight != kNoValue) {
      const int classes = Append("mul.Tensor", {of(target), of(counted)});
      counted = Append("mul.Tensor",
                       {of(Append("take.default", {of(weight), of(classes)})), of(counted)});
    }
    return Append("sum.default", {of(counted), Argument()});
  }

  int Append(const std::string& overload, std::vector<Argument> arguments) {
    Node node = node_for_(overload);
    node.arguments = std::move(arguments);
    node.results = {{graph_.AddValue()}};
    node.module = graph_.nodes.back().module;
    node.region = {.no_grad = true, .autocast = at::kFloat};
    graph_.nodes.push_back(std::move(node));
    return graph_.nodes.back().results.front().front();
  }

  static constexpr double kMaxEpsilon = 1e-3;

  Graph& graph_;
  NodeFor node_for_;
  // For each value that the graph had at first, its node.
  std::vector<int> makers_;
};

}  // namespace

void AddLossCount(Graph& graph, NodeFor node_for) {
  const int count = CountFinder(graph, node_for).Find();
  if (count != kNoValue) graph.outputs.insert(graph.outputs.begin() + 1, count);
}

}  // namespace muster
