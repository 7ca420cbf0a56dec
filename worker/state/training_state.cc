#include "worker/state/training_state.h"

#include <ATen/ops/zeros.h>

#include "worker/device/allocate.h"

namespace muster {

TrainingState::TrainingState(const FlatLayout* layout, at::Device device) : layout_(layout) {
  for (size_t index = 0; index <= layout->moment_names().size(); ++index) {
    flat_.push_back(AllocateZeros(layout->size(), at::kFloat, device));
  }
  tensors_ = layout->Views(flat_[0]);
  for (const GraphTensor& tensor : layout->graph().tensors) {
    const std::string& name = tensor.names.front();
    if (tensors_.contains(name)) continue;
    if (tensor.in_state_dict) {
      tensors_[name] = at::zeros(tensor.shape, at::TensorOptions(device).dtype(tensor.type));
    } else if (tensor.role == TensorRole::kBuffer) {
      tensors_[name] = tensor.constant.to(device).clone(at::MemoryFormat::Contiguous);
    }
  }
}

Snapshot TrainingState::View() const {
  Snapshot snapshot{.counters = counters_};
  for (const GraphTensor& tensor : layout_->graph().tensors) {
    const auto found = tensors_.find(tensor.names.front());
    if (found == tensors_.end()) continue;
    (tensor.in_state_dict ? snapshot.model : snapshot.optimizer)
        .push_back({tensor.names, found->second, tensor.role});
  }
  for (size_t moment = 0; moment < layout_->moment_names().size(); ++moment) {
    for (const auto& [name, view] : layout_->Views(flat_[moment + 1])) {
      snapshot.optimizer.push_back({{name + "." + layout_->moment_names()[moment]}, view});
    }
  }
  return snapshot;
}

kernels::UpdateBuffers TrainingState::Buffers() const {
  const auto start = [&](size_t index) {
    return index < flat_.size() ? flat_[index].mutable_data_ptr<float>() : nullptr;
  };
  return {start(0), start(1), start(2), layout_->size()};
}

void TrainingState::CopyFrom(const TrainingState& other) {
  for (size_t index = 1; index < flat_.size(); ++index) flat_[index].copy_(other.flat_[index]);
  for (const auto& [name, tensor] : tensors_) tensor.copy_(other.tensors_.at(name));
  counters_ = other.counters_;
}

}  // namespace muster
