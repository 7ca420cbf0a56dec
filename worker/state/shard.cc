#include "worker/state/shard.h"

#include <algorithm>

#include <absl/log/absl_check.h>

#include "common/base/status.h"
#include "worker/base/slice.h"
#include "worker/state/training_state.h"

namespace muster {

Shard Shard::Allocate(const ShardLayout& layout, int index, at::Device device) {
  return {.index = index, .slots = AllocateSlots(layout.flat().slots(), layout.size(), device)};
}

kernels::UpdateBuffers Shard::Buffers() const { return BuffersOf(slots); }

absl::StatusOr<at::Tensor> Shard::Read(const ShardLayout& layout, int slot, int layer,
                                       Range part) const {
  const Range place = layout.Locate(layer, index, part);
  if (!from_files) return Slice(slots[slot], place);
  MUSTER_ASSIGN_OR_RETURN(const at::Tensor whole, from_files(slot, layer));
  const int64_t start = layout.Block(layer).begin;
  return Slice(whole, {place.begin - start, place.end - start});
}

Shard& DeviceShards::Find(int index) {
  const auto found = std::ranges::find(held, index, &Shard::index);
  ABSL_CHECK(found != held.end()) << "shard " << index << " is not here";
  return *found;
}

}  // namespace muster
