#include "worker/state/flat_layout.h"

#include <c10/util/accumulate.h>

namespace muster {

FlatLayout::FlatLayout(const Graph* graph, std::vector<std::string> moment_names)
    : graph_(graph), moment_names_(std::move(moment_names)), first_entries_{0}, offsets_{0} {
  std::vector<bool> placed(graph->tensors.size());
  int64_t end = 0;
  for (const Layer& layer : graph->layers) {
    for (const int index : layer.tensors) {
      const GraphTensor& tensor = graph->tensors[index];
      if (tensor.role != TensorRole::kTrained || placed[index]) continue;
      placed[index] = true;
      entries_.push_back({index, {end, end + WholeLines(c10::multiply_integers(tensor.shape))}});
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
  for (const Entry& entry : entries_) {
    const GraphTensor& tensor = graph_->tensors[entry.tensor];
    views[tensor.names.front()] =
        flat.narrow(0, entry.range.begin, c10::multiply_integers(tensor.shape)).view(tensor.shape);
  }
  return views;
}

}  // namespace muster
