#include "worker/model/graph/needs.h"

#include <algorithm>
#include <array>
#include <map>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr const char* kHowToExport =
    "; export it with muster.export, or with an example of two or more rows and dynamic_shapes "
    "that give dimension 0 of every input Dim(\"batch\")";

// BatchNorm over one value would put NaN in its statistics.
bool NormalizesOverRowsAlone(const Graph& graph, const Node& node) {
  if (!node.UsesBatchStatistics()) return false;
  const std::vector<int> input = node.arguments[0].Values();
  if (input.empty()) return false;
  const std::vector<Extent>& shape = graph.values[input[0]].shape;
  return shape.size() >= 2 && CountsRows(graph, shape[0]) &&
         std::all_of(shape.begin() + 2, shape.end(), [](const Extent& e) { return e.most == 1; });
}

// Its result holds the values of its first argument, and no others.
bool Rearranges(const Node& node) {
  constexpr std::array<std::string_view, 14> kNames = {
      "view",  "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous",
      "clone", "to",      "t",       "transpose", "permute", "expand",    "alias"};
  return std::ranges::find(kNames, node.op) != kNames.end();
}

int64_t FixedSize(const Graph& graph, const Argument& tensor, size_t dimension) {
  if (tensor.kind != Argument::Kind::kValue) return 0;
  const std::vector<Extent>& shape = graph.values[tensor.value].shape;
  return dimension < shape.size() && shape[dimension].fixed() ? shape[dimension].most : 0;
}

// Follows an integer input to the embedding or the cross-entropy that takes it.
void TraceUse(const Graph& graph, int input, InputNeed& need) {
  // For each value that the input reaches, whether it holds all of the input and nothing else.
  std::map<int, bool> whole = {{input, true}};
  const auto reached = [&](const Argument* argument) {
    return argument != nullptr && whole.contains(argument->value);
  };
  for (const Node& node : graph.nodes) {
    if (node.op == "embedding" && reached(node.Find("indices"))) {
      if (whole[node.Find("indices")->value]) need.entries = FixedSize(graph, node.arguments[0], 0);
    } else if (reached(node.Find("target"))) {
      if (const auto ignored = node.Number("ignore_index")) {
        need.ignore_index = node.Find("ignore_index")->constant.toScalar().toLong();
        if (*ignored == kIgnoredLabel) need.classes = FixedSize(graph, node.arguments[0], 1);
      }
    } else if (reached(node.Find("self"))) {
      if (!Rearranges(node) && node.op != "pad" && node.op != "slice") continue;
      const bool stays_whole = whole[node.Find("self")->value] && Rearranges(node);
      for (const int value : node.Results()) whole[value] = stays_whole;
    }
  }
  // A model that takes its labels from its own tokens still needs tokens.
  if (need.entries != 0) {
    need.classes = 0;
    need.ignore_index.reset();
  }
}

}  // namespace

bool CountsRows(const Graph& graph, const Extent& extent) {
  return !extent.symbol.empty() &&
         std::ranges::any_of(graph.inputs, [&](const Graph::Input& input) {
           return graph.values[input.value].shape.front().symbol == extent.symbol;
         });
}

absl::StatusOr<Extent> RowsOf(const Graph& graph) {
  if (graph.inputs.empty()) return Invalid("the model takes no tensor");
  Extent rows{.least = 1};
  for (const Graph::Input& input : graph.inputs) {
    const std::vector<Extent>& shape = graph.values[input.value].shape;
    if (shape.empty()) return Invalid("the input ", input.name, " has no dimension for the rows");
    if (shape[0].fixed()) {
      return Invalid("the model's argument ", input.name, " has a static batch size of ",
                     shape[0].most, kHowToExport);
    }
    if (shape[0].least > 1) {
      return Invalid("the input ", input.name, " needs at least ", shape[0].least,
                     " rows, but a device may get fewer; export it without that minimum");
    }
    rows.most = std::min(rows.most, shape[0].most);
  }
  if (std::ranges::any_of(graph.nodes,
                          [&](const Node& node) { return NormalizesOverRowsAlone(graph, node); })) {
    rows.least = 2;
  }
  return rows;
}

absl::StatusOr<ModelNeeds> NeedsOf(const Graph& graph, bool returns_loss) {
  ModelNeeds needs;
  for (const Graph::Input& input : graph.inputs) {
    const ValueInfo& info = graph.values[input.value];
    InputNeed need{.name = input.name, .shape = {info.shape.begin() + 1, info.shape.end()}};
    if (std::ranges::any_of(need.shape, [&](const Extent& e) { return CountsRows(graph, e); })) {
      return Invalid("the input ", input.name, " has the batch size in a later dimension too");
    }
    if (info.type == at::kBool) {
      need.kind = InputKind::kBoolean;
    } else if (!info.floating()) {
      need.kind = InputKind::kInteger;
      TraceUse(graph, input.value, need);
    }
    needs.inputs.push_back(std::move(need));
  }

  const ValueInfo& output = graph.values[graph.outputs.front()];
  if (!output.floating()) return Invalid("the model's first output is not a floating tensor");
  if (returns_loss) {
    if (output.shape.empty()) return needs;
    return Invalid(
        "with `loss: model` the first output must be the mean loss, a tensor without dimensions; "
        "for logits, name a loss such as cross_entropy");
  }
  if (output.shape.empty()) {
    return Invalid("the model returns one number; if that is its loss, set `loss: model`");
  }
  if (!CountsRows(graph, output.shape[0])) {
    return Invalid("the first dimension of the model's output is not the batch; keep rows apart");
  }
  needs.output.assign(output.shape.begin() + 1, output.shape.end());
  return needs;
}

}  // namespace muster
