#include "worker/state/training_state.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/base/allocate.h"

namespace muster {

std::vector<at::Tensor> AllocateSlots(int count, int64_t size, at::Device device) {
  std::vector<at::Tensor> slots(count);
  for (at::Tensor& slot : slots) slot = AllocateZeros(size, at::kFloat, device);
  return slots;
}

kernels::UpdateBuffers BuffersOf(std::span<const at::Tensor> slots) {
  const auto start = [&](size_t index) {
    return index < slots.size() ? slots[index].mutable_data_ptr<float>() : nullptr;
  };
  return {start(0), start(1), start(2), slots.front().numel()};
}

TrainingState::TrainingState(const FlatLayout* layout, at::Device device, int slots,
                             const TrainingState* frozen_from)
    : layout_(layout), slots_(AllocateSlots(slots, layout->size(), device)) {
  if (slots > 0) tensors_ = layout->Views(weights());
  for (const GraphTensor& tensor : layout->graph().tensors) {
    const std::string& name = tensor.names.front();
    if (tensor.role == TensorRole::kTrained) continue;
    if (tensor.in_state_dict && tensor.role == TensorRole::kFixed && frozen_from != nullptr) {
      tensors_[name] = frozen_from->tensors_.at(name);
    } else if (tensor.in_state_dict) {
      tensors_[name] = at::zeros(tensor.shape, at::TensorOptions(device).dtype(tensor.type));
    } else if (tensor.role == TensorRole::kBuffer) {
      tensors_[name] = tensor.constant.to(device).clone(at::MemoryFormat::Contiguous);
    }
  }
}

NamedTensor TrainingState::Trained(const FlatLayout::Entry& entry, int slot,
                                   const Loader& loader) const {
  const std::vector<int64_t>& shape = layout_->graph().tensors[entry.tensor].shape;
  NamedTensor tensor{.names = layout_->NamesOf(entry, slot)};
  if (slots_.empty()) {
    tensor.values = at::empty(shape, at::TensorOptions(at::kMeta).dtype(at::kFloat));
    tensor.load = [=] { return loader(slot, entry); };
  } else {
    tensor.values = slots_[slot].narrow(0, entry.range.begin, entry.size).view(shape);
  }
  return tensor;
}

Snapshot TrainingState::View(const Loader& loader) const {
  Snapshot snapshot{.counters = counters_, .balance = balance_};
  for (int slot = 0; slot < layout_->slots() && (loader || !slots_.empty()); ++slot) {
    if (!IsInUse(slot, counters_)) continue;
    auto& moments = slot < layout_->step_slots() ? snapshot.optimizer : snapshot.rounds;
    for (const FlatLayout::Entry& entry : layout_->entries()) {
      (slot == 0 ? snapshot.model : moments).push_back(Trained(entry, slot, loader));
    }
  }
  for (const GraphTensor& tensor : layout_->graph().tensors) {
    const auto found = tensors_.find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == tensors_.end()) continue;
    (tensor.in_state_dict ? snapshot.model : snapshot.optimizer)
        .push_back({tensor.names, found->second, tensor.role});
  }
  return snapshot;
}

Snapshot TrainingState::View(const PartitionStates& partitions) const {
  Snapshot snapshot = View();
  std::ranges::move(ViewPartitions(*layout_, partitions), std::back_inserter(snapshot.rounds));
  return snapshot;
}

void TrainingState::CopyFrom(const TrainingState& other) {
  for (size_t index = 1; index < slots_.size(); ++index) slots_[index].copy_(other.slots_[index]);
  for (const auto& [name, tensor] : tensors_) {
    if (const at::Tensor& source = other.tensors_.at(name); !source.is_same(tensor))
      tensor.copy_(source);
  }
  counters_ = other.counters_;
  balance_ = other.balance_;
  last_change_ = other.last_change_;
}

}  // namespace muster
