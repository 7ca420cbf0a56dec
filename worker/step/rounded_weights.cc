#include "worker/step/rounded_weights.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace muster {
namespace {

// Autocast rounds all of their arguments, on every device.
constexpr std::array<std::string_view, 9> kRoundingOperators = {
    "linear", "linear_cross_entropy", "addmm", "mm", "matmul", "bmm", "conv1d", "conv2d", "conv3d"};

}  // namespace

// The gradients of several readers would be added up in bfloat16, so there must be just one.
std::vector<bool> FindReadRounded(const Graph& graph) {
  std::vector<int> readers(graph.values.size());
  std::vector<bool> rounded(graph.values.size());
  for (const int value : graph.outputs) ++readers[value];
  for (const Node& node : graph.nodes) {
    const bool rounds =
        !node.region.autocast && std::ranges::count(kRoundingOperators, node.op) > 0;
    for (const int value : node.Reads()) rounded[value] = ++readers[value] == 1 && rounds;
  }
  return rounded;
}

RoundedWeights::RoundedWeights(const DeviceContext& context)
    : parameters_(context.state.weights()), tensors_(context.state.tensors()) {
  if (!context.workload.Options(context.device(), /*training=*/true).bfloat16) return;
  rounded_ = parameters_.to(at::kBFloat16);
  const FlatLayout& layout = context.workload.layout;
  const TensorsByName views = layout.Views(rounded_);
  const std::vector<bool> read_rounded = FindReadRounded(layout.graph());
  for (const FlatLayout::Entry& entry : layout.entries()) {
    const std::string& name = layout.graph().tensors[entry.tensor].names.front();
    if (read_rounded[entry.tensor]) tensors_[name] = views.at(name);
  }
}

uint16_t* RoundedWeights::data() const {
  return rounded_.defined() ? static_cast<uint16_t*>(rounded_.data_ptr()) : nullptr;
}

void RoundedWeights::Refresh() const {
  if (rounded_.defined()) rounded_.copy_(parameters_);
}

}  // namespace muster
