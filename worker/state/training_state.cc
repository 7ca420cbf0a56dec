#include "worker/state/training_state.h"

#include <map>
#include <set>

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <absl/strings/str_cat.h>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"

namespace muster {

std::vector<at::Tensor> AllocateSlots(int count, int64_t size, at::Device device) {
  std::vector<at::Tensor> slots(count);
  for (at::Tensor& slot : slots) slot = AllocateZeros(size, at::kFloat, device);
  return slots;
}

at::Tensor SlotIn(std::span<const at::Tensor> slots, std::optional<int> slot) {
  return slot && *slot < std::ssize(slots) ? slots[*slot] : at::Tensor();
}

kernels::UpdateBuffers BuffersOf(const FlatLayout& layout, std::span<const at::Tensor> slots) {
  const auto start = [](std::span<const at::Tensor> among, std::optional<int> slot) {
    const at::Tensor values = SlotIn(among, slot);
    return values.defined() ? values.mutable_data_ptr<float>() : nullptr;
  };
  const std::span<const at::Tensor> of_step = slots.first(layout.step_slots());
  return {.parameters = start(of_step, 0),
          .first_moment = start(of_step, 1),
          .second_moment = start(of_step, 2),
          .size = slots.front().numel(),
          .average = start(slots, layout.average_slot())};
}

NamedTensor UpdatesOf(int partition, const PartitionState& state) {
  return {{absl::StrCat(partition, "/updates")}, at::full({}, state.updates, at::kLong)};
}

TrainingState::TrainingState(const FlatLayout* layout, at::Device device, int slots,
                             const TrainingState* frozen_from)
    : layout_(layout), slots_(AllocateSlots(slots, layout->size(), device)) {
  if (slots > 0) tensors_ = layout->Views(weights());
  std::set<const GraphTensor*> in_shards;
  for (const FlatLayout::Entry& entry : layout->frozen().entries()) {
    if (slots == 0) in_shards.insert(&layout->graph().tensors[entry.tensor]);
  }
  for (const GraphTensor& tensor : layout->graph().tensors) {
    const std::string& name = tensor.names.front();
    if (tensor.role == TensorRole::kTrained || in_shards.contains(&tensor)) continue;
    if (tensor.in_state_dict && tensor.role == TensorRole::kFixed && frozen_from != nullptr) {
      tensors_[name] = frozen_from->tensors_.at(name);
    } else if (tensor.in_state_dict) {
      tensors_[name] = at::zeros(tensor.shape, at::TensorOptions(device).dtype(tensor.type));
    } else if (tensor.role == TensorRole::kBuffer) {
      tensors_[name] = tensor.constant.to(device).clone(at::MemoryFormat::Contiguous);
    }
  }
}

NamedTensor TrainingState::InShards(SlotId id, const FlatLayout::Entry& entry,
                                    const Loader& loader) const {
  const FlatLayout* layout = &id.LayoutIn(*layout_);
  const at::Tensor floats = at::empty({entry.size}, at::TensorOptions(at::kMeta).dtype(at::kFloat));
  return {id.NamesOf(*layout_, entry), layout->ViewOf(entry, floats),
          layout->graph().tensors[entry.tensor].role, [=]() -> absl::StatusOr<at::Tensor> {
            MUSTER_ASSIGN_OR_RETURN(const at::Tensor values, loader(id, entry));
            return layout->ViewOf(entry, values);
          }};
}

Snapshot TrainingState::View(const Loader& loader) const {
  Snapshot snapshot{.counters = counters_, .balance = balance_};
  const bool sharded = slots_.empty();
  for (int slot = 0; slot < layout_->slots() && (loader || !sharded); ++slot) {
    if (!IsInUse(slot, counters_)) continue;
    auto& moments = SlotId{slot}.IsOfRounds(*layout_) ? snapshot.rounds : snapshot.optimizer;
    for (const FlatLayout::Entry& entry : layout_->entries()) {
      (slot == 0 ? snapshot.model : moments)
          .push_back(
              sharded ? InShards({slot}, entry, loader)
                      : NamedTensor{layout_->NamesOf(entry, slot),
                                    layout_->ViewOf(entry, Slice(slots_[slot], entry.values()))});
    }
  }
  // In the graph's order, whatever the layout, since the checksum of the weights follows it.
  std::map<const GraphTensor*, FlatLayout::Entry> frozen;
  for (const FlatLayout::Entry& entry : layout_->frozen().entries()) {
    if (sharded && loader) frozen[&layout_->graph().tensors[entry.tensor]] = entry;
  }
  for (const GraphTensor& tensor : layout_->graph().tensors) {
    if (frozen.contains(&tensor)) {
      snapshot.model.push_back(InShards({SlotId::kFrozen}, frozen[&tensor], loader));
    }
    const auto found = tensors_.find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == tensors_.end()) continue;
    (tensor.in_state_dict ? snapshot.model : snapshot.optimizer)
        .push_back({tensor.names, found->second, tensor.role});
  }
  return snapshot;
}

Snapshot TrainingState::View(const PartitionStates& partitions, const Loader& loader) const {
  Snapshot snapshot = View(loader);
  for (const auto& [partition, state] : partitions) {
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      const at::Tensor& values = state.slots[slot];
      const SlotId id{slot, partition};
      for (const FlatLayout::Entry& entry :
           values.defined() ? layout_->entries() : std::span<const FlatLayout::Entry>()) {
        snapshot.rounds.push_back(
            values.is_meta() ? InShards(id, entry, loader)
                             : NamedTensor{id.NamesOf(*layout_, entry),
                                           layout_->ViewOf(entry, Slice(values, entry.values()))});
      }
    }
    snapshot.rounds.push_back(UpdatesOf(partition, state));
  }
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
