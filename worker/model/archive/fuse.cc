#include "worker/model/archive/fuse.h"

#include <array>
#include <cmath>
#include <span>

#include "worker/model/archive/allowed_operators.h"

namespace muster {
namespace {

constexpr int kInput = -1;
constexpr int kNone = -2;

// Operands are the input or the results of earlier terms. A number may be the second.
struct Term {
  std::string_view op;
  int first;
  int second = kNone;
  double number = 0;
};

// 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))
constexpr std::array<Term, 8> kGelu = {{{"mul", kInput, kNone, 0.5},
                                        {"pow", kInput, kNone, 3},
                                        {"mul", 1, kNone, 0.044715},
                                        {"add", kInput, 2},
                                        {"mul", 3, kNone, 0.7978845608},
                                        {"tanh", 4},
                                        {"add", 5, kNone, 1},
                                        {"mul", 0, 6}}};

bool IsGelu(std::span<const Node> nodes, const std::vector<int>& readers) {
  if (nodes.size() < kGelu.size() || nodes[0].Reads().empty()) return false;
  const auto value = [&](int term) {
    return term == kInput ? nodes[0].Reads().front() : nodes[term].Results().front();
  };
  for (size_t index = 0; index < kGelu.size(); ++index) {
    const Node& node = nodes[index];
    const Term& term = kGelu[index];
    if (node.op != term.op || node.schema == nullptr || node.Results().size() != 1 ||
        node.region.no_grad != nodes[0].region.no_grad ||
        node.region.autocast != nodes[0].region.autocast || node.Number("alpha").value_or(1) != 1) {
      return false;
    }
    std::vector<int> reads = {value(term.first)};
    if (term.second != kNone) reads.push_back(value(term.second));
    const double number = node.Number("other").value_or(node.Number("exponent").value_or(0));
    if (node.Reads() != reads || node.arguments[0].value != reads[0] ||
        std::abs(number - term.number) > 1e-9 ||
        (index + 1 < kGelu.size() && readers[node.Results().front()] != 1)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void FuseGelu(Graph& graph) {
  std::vector<int> readers(graph.values.size());
  for (const int value : graph.outputs) ++readers[value];
  for (const Node& node : graph.nodes) {
    for (const int value : node.Reads()) ++readers[value];
  }
  std::vector<Node> fused;
  for (std::span<const Node> left = graph.nodes; !left.empty();) {
    const Node& first = left.front();
    if (!IsGelu(left, readers) || !graph.values[first.arguments[0].value].floating()) {
      fused.push_back(first);
      left = left.subspan(1);
      continue;
    }
    Node& gelu = fused.emplace_back(NodeFor("torch.ops.aten.gelu.default").value());
    gelu.arguments = {first.arguments[0], Argument::Constant("tanh")};
    gelu.results = left[kGelu.size() - 1].results;
    gelu.module = first.module;
    gelu.region = first.region;
    left = left.subspan(kGelu.size());
  }
  graph.nodes = std::move(fused);
}

}  // namespace muster
