#include "worker/model/loss_count.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include <ATen/core/Reduction.h>

#include "worker/model/archive/allowed_operators.h"
#include "worker/model/graph/roles.h"

namespace muster {
namespace {

int ValueOf(const Node& node, std::string_view argument) {
  const Argument* found = node.Find(argument);
  return found == nullptr ? kNoValue : found->value;
}

bool SameConstants(const Argument& a, const Argument& b) {
  return a.kind == b.kind && !a.constant.isTensor() && a.constant == b.constant &&
         std::ranges::equal(a.items, b.items, {}, &Argument::constant, &Argument::constant);
}

// A term of the loss, and what decides its count.
struct Term {
  LossCount kind = LossCount::kRows;
  // A divisor, or the elements that a mask has picked.
  int divisor = kNoValue;
  int picked = kNoValue;
  std::optional<Node> cross_entropy;
  // Its labels are an input's, so none is ignored unless the data says so.
  bool counts_rows_by_default = true;
};

// Traces a mean loss back through the graph, to find what it is divided by.
class CountFinder {
 public:
  explicit CountFinder(Graph& graph)
      : graph_(graph), makers_(graph.values.size(), -1), of_data_(ValuesOfData(graph)) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const int value : graph.nodes[index].Results()) makers_[value] = index;
    }
  }

  LossCount Add() {
    const std::vector<Term> terms = FindTerms();
    if (terms.empty()) return LossCount::kRows;
    const Term& first = terms.front();
    if (!std::ranges::all_of(terms, [&](const Term& term) { return CountAlike(first, term); })) {
      return std::ranges::all_of(terms, &Term::counts_rows_by_default)
                 ? LossCount::kSeveralIfIgnored
                 : LossCount::kSeveral;
    }
    if (first.kind == LossCount::kRows) return first.kind;
    int count = first.divisor;
    if (first.cross_entropy) count = WeightOfLabels(*first.cross_entropy);
    if (first.picked != kNoValue) count = Append("sym_numel.default", {Argument::Of(first.picked)});
    graph_.outputs.insert(graph_.outputs.begin() + 1, count);
    return first.kind;
  }

 private:
  // Those that the data has no say in, such as a penalty on the weights, suit any count.
  std::vector<Term> FindTerms() const {
    std::vector<Term> terms;
    std::vector<int> open = {graph_.outputs.front()};
    for (std::set<int> seen; !open.empty();) {
      const int value = open.back();
      open.pop_back();
      if (!of_data_[value] || !seen.insert(value).second) continue;
      const std::optional<Node> node = MakerOf(value);
      Term term = node ? TermOf(*node) : Term();
      if (term.kind != LossCount::kRows || !node || !CombinesScalars(*node)) {
        terms.push_back(std::move(term));
        continue;
      }
      const std::vector<int> used = ValuesUsed(*node);
      open.insert(open.end(), used.rbegin(), used.rend());
    }
    return terms;
  }

  bool CombinesScalars(const Node& node) const {
    const auto is_scalar = [&](int value) { return graph_.values[value].shape.empty(); };
    return std::ranges::all_of(ValuesUsed(node), is_scalar) &&
           node.IsOneOf({"add", "sub", "mul", "div", "neg", "to", "type_as", "clone", "mean", "sum",
                         "squeeze", "nan_to_num"});
  }

  bool CountAlike(const Term& a, const Term& b) const {
    if (a.kind != b.kind || a.cross_entropy.has_value() != b.cross_entropy.has_value()) {
      return false;
    }
    if (a.cross_entropy && b.cross_entropy) {
      const auto same = [&](std::string_view name) {
        return Same(ValueOf(*a.cross_entropy, name), ValueOf(*b.cross_entropy, name));
      };
      return same("target") && same("weight") &&
             a.cross_entropy->Number("ignore_index") == b.cross_entropy->Number("ignore_index");
    }
    const auto symbols = [&](int value) {
      std::string text;
      if (value == kNoValue) return text;
      for (const Extent& size : graph_.values[value].shape) text += size.symbol;
      return text;
    };
    return Same(a.divisor, b.divisor) && symbols(a.picked) == symbols(b.picked);
  }

  // Whether a few equal operators compute both from the same values.
  bool Same(int a, int b) const {
    constexpr int kMaxSteps = 64;
    std::vector<std::pair<int, int>> open = {{a, b}};
    for (int steps = 0; !open.empty(); ++steps) {
      const auto [left, right] = open.back();
      open.pop_back();
      if (left == right) continue;
      if (steps > kMaxSteps || std::min(left, right) < 0 || makers_[left] < 0 ||
          makers_[right] < 0) {
        return false;
      }
      const Node& first = graph_.nodes[makers_[left]];
      const Node& second = graph_.nodes[makers_[right]];
      const std::vector<int> reads = first.Reads();
      const std::vector<int> others = second.Reads();
      if (first.schema != second.schema || first.op != second.op || first.DrawsRandomNumbers() ||
          first.Results().size() != 1 || reads.size() != others.size() ||
          !std::ranges::equal(first.arguments, second.arguments, SameConstants)) {
        return false;
      }
      for (size_t index = 0; index < reads.size(); ++index) {
        open.emplace_back(reads[index], others[index]);
      }
    }
    return true;
  }

  bool IsPartOfAnInput(int value) const {
    while (makers_[value] >= 0) {
      const Node& node = graph_.nodes[makers_[value]];
      if (!node.IsOneOf({"view", "reshape", "flatten", "contiguous", "slice", "select", "pad", "to",
                         "squeeze", "unsqueeze", "clone"}) ||
          ValueOf(node, "self") == kNoValue) {
        return false;
      }
      value = ValueOf(node, "self");
    }
    return true;
  }

  // A copy, since nodes are appended meanwhile. Unset unless `value` is a scalar tensor.
  std::optional<Node> MakerOf(int value) const {
    if (value == kNoValue || makers_[value] < 0 || !graph_.values[value].shape.empty()) return {};
    const Node& node = graph_.nodes[makers_[value]];
    if (node.schema == nullptr || node.region.condition != kNoValue) return {};
    return node;
  }

  Term TermOf(const Node& node) const {
    Term term{.kind = LossCount::kComputed, .counts_rows_by_default = false};
    if (node.IsOneOf({"div", "true_divide", "divide"})) {
      term.divisor = Divisor(ValueOf(node, "other"));
      if (term.divisor == kNoValue) return {};
      term.counts_rows_by_default = !of_data_[term.divisor];
      return term;
    }
    if (node.op != "mean" && node.Number("reduction") != at::Reduction::Mean) return {};
    const int target = ValueOf(node, "target");
    if (node.Find("ignore_index") != nullptr && target != kNoValue &&
        !graph_.values[target].floating()) {
      term.cross_entropy = node;
      if (ValueOf(node, "weight") != kNoValue) return term;
      term.kind = LossCount::kLabels;
      term.counts_rows_by_default =
          node.Number("ignore_index") == kIgnoredLabel && IsPartOfAnInput(target);
      return term;
    }
    term.picked = ValueOf(node, "self");
    const auto is_picked = [](const Extent& size) {
      return !size.fixed() && size.symbol.starts_with("u");
    };
    const bool has_mask =
        term.picked != kNoValue && std::ranges::any_of(graph_.values[term.picked].shape, is_picked);
    return has_mask ? term : Term();
  }

  // Without what keeps it from being zero.
  int Divisor(int value) const {
    if (value == kNoValue || !graph_.values[value].shape.empty() || graph_.IsTensor(value) ||
        DependsOnTraining(graph_, value)) {
      return kNoValue;
    }
    for (std::optional<Node> node = MakerOf(value); node; node = MakerOf(value)) {
      if (!node->IsOneOf({"clamp", "clamp_min", "clip", "add", "to"}) ||
          node->Reads().size() != 1 || ValueOf(*node, "self") == kNoValue) {
        break;
      }
      if (node->op.starts_with("add") && node->Number("other").value_or(1) > kMaxEpsilon) break;
      value = ValueOf(*node, "self");
    }
    return value;
  }

  int WeightOfLabels(const Node& loss) {
    const int target = ValueOf(loss, "target");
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
    Node node = *NodeFor("torch.ops.aten." + overload);
    node.arguments = std::move(arguments);
    node.results = {{graph_.AddValue()}};
    node.module = graph_.nodes.back().module;
    node.region = {.no_grad = true, .autocast = at::kFloat};
    graph_.nodes.push_back(std::move(node));
    return graph_.nodes.back().results.front().front();
  }

  static constexpr double kMaxEpsilon = 1e-3;

  Graph& graph_;
  // For each value that the graph had at first, its node.
  std::vector<int> makers_;
  // Whether the values of the inputs have a say in it.
  std::vector<bool> of_data_;
};

}  // namespace

LossCount AddLossCount(Graph& graph) { return CountFinder(graph).Add(); }

}  // namespace muster
