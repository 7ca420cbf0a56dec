#include "worker/model/graph/evaluation_mode.h"

namespace muster {
namespace {

// Null if the node does the same in both modes.
const char* ModeArgument(const Node& node) {
  const Argument* statistics = node.Find("running_mean");
  if (statistics != nullptr && statistics->is_none()) return nullptr;
  for (const char* name : {"train", "training", "use_input_stats"}) {
    if (node.Number(name)) return name;
  }
  return nullptr;
}

}  // namespace

bool ExportedForEvaluation(const Graph& graph) {
  bool evaluates = false;
  for (const Node& node : graph.nodes) {
    const char* mode = ModeArgument(node);
    if (node.DrawsRandomNumbers() && node.Find("dropout_p") != nullptr) return false;
    if (mode != nullptr && node.Number(mode) == 1) return false;
    evaluates |= mode != nullptr;
  }
  return evaluates;
}

void SwitchToEvaluation(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (const char* mode = ModeArgument(node)) *node.Find(mode) = Argument::Constant(false);
    if (Argument* share = node.Find("dropout_p")) *share = Argument::Constant(0.0);
  }
}

}  // namespace muster
