#include "worker/model/batch_cut.h"

#include <algorithm>

#include "common/spec/strategy_kind.h"
#include "worker/model/graph/needs.h"

namespace muster {
namespace {

// On a CPU, each of these draws one mask whose first dimension is that of its first input.
bool CanDrawByRow(const Graph& graph, const Node& node) {
  constexpr std::string_view kAttention = "scaled_dot_product_attention";
  if (!node.IsOneOf({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout",
                     "native_dropout", kAttention})) {
    return false;
  }
  const std::vector<int> input = node.arguments.front().Values();
  if (input.empty()) return false;
  const std::vector<Extent>& shape = graph.values[input.front()].shape;
  const auto is_rows = [&](const Extent& extent) { return CountsRows(graph, extent); };
  // Attention between two dimensions would be among the rows.
  return shape.size() >= (node.op == kAttention ? 3 : 1) && is_rows(shape.front()) &&
         std::ranges::count_if(shape, is_rows) == 1;
}

}  // namespace

bool DependsOnPasses(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.DrawsRandomNumbers() || node.UsesBatchStatistics();
  });
}

BatchCut ChooseBatchCut(const Model& model, bool has_unequal_rows, at::Device device,
                        const stored::v1::Generation& generation,
                        const stored::v1::Counters& counters) {
  const v1::JobSpec& spec = generation.spec();
  const Graph& graph = model.training;
  if (!model.needs_whole_batch.empty()) return {std::max<int>(spec.virtual_devices(), 1)};
  // Each device changes its own copy of such a buffer.
  if (std::ranges::count(graph.tensors, TensorRole::kBuffer, &GraphTensor::role) == 0) {
    // A micro_batch_size fixes the passes by itself, unless they are made by length.
    if (!DependsOnPasses(graph) || (spec.has_micro_batch_size() && !has_unequal_rows)) return {};
    const bool by_row = std::ranges::all_of(graph.nodes, [&](const Node& node) {
      return !node.UsesBatchStatistics() &&
             (!node.DrawsRandomNumbers() || CanDrawByRow(graph, node));
    });
    if (by_row && !has_unequal_rows && device.is_cpu() && !Averages(spec))
      return {.draws_by_row = true};
  }
  if (spec.has_virtual_devices()) return {spec.virtual_devices()};
  // Without a group, a partition trains on one device.
  if (Averages(spec)) return {1};
  return {counters.virtual_devices() > 0 ? counters.virtual_devices() : generation.first_devices()};
}

}  // namespace muster
