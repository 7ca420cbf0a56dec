#include "worker/state/shard.h"

#include "worker/state/training_state.h"

namespace muster {

at::Tensor Shard::Find(SlotId id) const {
  if (id.partition != SlotId::kShared) {
    const auto found = partitions.find(id.partition);
    return found == partitions.end() ? at::Tensor() : found->second.slots[id.slot];
  }
  if (id.slot < 0) return id.slot == SlotId::kFrozen ? frozen : result;
  return id.slot < std::ssize(slots) ? slots[id.slot] : at::Tensor();
}

at::Tensor& Shard::operator[](SlotId id) {
  if (id.partition != SlotId::kShared) return partitions[id.partition].slots[id.slot];
  if (id.slot < 0) return id.slot == SlotId::kFrozen ? frozen : result;
  return slots[id.slot];
}

kernels::UpdateBuffers Shard::Buffers(const FlatLayout& layout) const {
  return BuffersOf(layout, slots);
}

}  // namespace muster
