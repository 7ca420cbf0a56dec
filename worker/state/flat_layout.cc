#include "worker/state/flat_layout.h"

#include <c10/util/accumulate.h>

#include "common/spec/output_layout.h"

namespace muster {

FlatLayout::FlatLayout(const Graph* graph, Options options)
    : FlatLayout(TensorRole::kTrained, graph) {
  options_ = std::move(options);
  frozen_.reset(new FlatLayout(
      options_.shards_frozen ? std::optional(TensorRole::kFixed) : std::nullopt, graph));
}

FlatLayout::FlatLayout(std::optional<TensorRole> role, const Graph* graph)
    : graph_(graph), first_entries_{0}, offsets_{0} {
  std::vector<bool> placed(graph->tensors.size());
  int64_t end = 0;
  for (const Layer& layer : graph->layers) {
    for (const int index : layer.tensors) {
      const GraphTensor& tensor = graph->tensors[index];
      if (tensor.role != role || placed[index]) continue;
      placed[index] = true;
      int64_t size = c10::multiply_integers(tensor.shape);
      if (role == TensorRole::kFixed) {
        if (!tensor.in_state_dict || size == 0) continue;
        size = DivideUp(size * static_cast<int64_t>(at::elementSize(tensor.type)), sizeof(float));
      }
      entries_.push_back(
          {index, static_cast<int>(offsets_.size()) - 1, size, {end, end + WholeLines(size)}});
      end = entries_.back().range.end;
    }
    first_entries_.push_back(entries_.size());
    offsets_.push_back(end);
  }
}

std::span<const FlatLayout::Entry> FlatLayout::EntriesOf(int layer) const {
  return entries().subspan(first_entries_[layer],
                           first_entries_[layer + 1] - first_entries_[layer]);
}

Range FlatLayout::RangeOf(int layer) const { return {offsets_[layer], offsets_[layer + 1]}; }

TensorsByName FlatLayout::Views(const at::Tensor& flat) const {
  TensorsByName views;
  for (int layer = 0; layer < std::ssize(graph_->layers); ++layer) {
    views.merge(LayerViews(layer, flat.narrow(0, offsets_[layer], RangeOf(layer).size())));
  }
  return views;
}

TensorsByName FlatLayout::LayerViews(int layer, const at::Tensor& values) const {
  TensorsByName views;
  for (const Entry& entry : EntriesOf(layer)) {
    views[graph_->tensors[entry.tensor].names.front()] =
        ViewOf(entry, values.narrow(0, entry.range.begin - offsets_[layer], entry.size));
  }
  return views;
}

at::Tensor FlatLayout::ViewOf(const Entry& entry, const at::Tensor& values) const {
  const GraphTensor& tensor = graph_->tensors[entry.tensor];
  if (tensor.role == TensorRole::kTrained || tensor.type == at::kFloat)
    return values.view(tensor.shape);
  const auto bytes =
      c10::multiply_integers(tensor.shape) * static_cast<int64_t>(at::elementSize(tensor.type));
  return values.view(at::kByte).narrow(0, 0, bytes).view(tensor.type).view(tensor.shape);
}

std::vector<std::string> FlatLayout::NamesOf(const Entry& entry, int slot) const {
  const std::vector<std::string>& names = graph_->tensors[entry.tensor].names;
  if (slot == 0) return names;
  if (slot == outer_momentum_slot()) return {"outer_momentum/" + names.front()};
  if (slot == average_slot()) return {names.front() + std::string(layout::kAverageSuffix)};
  return {names.front() + "." + options_.moment_names[slot - 1]};
}

}  // namespace muster
