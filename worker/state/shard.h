#pragma once

#include <functional>
#include <map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "worker/kernels/update_rule.h"
#include "worker/state/shard_layout.h"
#include "worker/state/slot_id.h"

namespace muster {

// One shard of the training state, on one device.
struct Shard {
  // Returns the shard's part of a slot, which is undefined if it has none.
  at::Tensor Find(SlotId id) const;
  at::Tensor& operator[](SlotId id);
  kernels::UpdateBuffers Buffers(const FlatLayout& layout) const;

  int index = 0;
  // A copy is kept against a loss. It has no frozen weights, which can be read again from files.
  bool is_copy = false;
  std::vector<at::Tensor> slots;
  at::Tensor frozen;
  // Summed over all devices: a step's gradient, or a round's message. It outlives a step or round
  // that fails, which a peer may yet have applied.
  at::Tensor gradient;
  // Under Muon: the step's direction for the matrices, which outlives a failure likewise.
  at::Tensor direction;
  // These two are for averaging.
  PartitionStates partitions;
  at::Tensor result;
};

// Says that one rank of the generation holds one shard.
struct ShardPlace {
  auto operator<=>(const ShardPlace&) const = default;

  // How many shards the rank's group has cut the state into.
  int shards;
  int shard;
  int rank;
  bool is_copy = false;
};

// Where all shards of a cut are, in the order of ShardPlace.
using Placement = std::vector<ShardPlace>;

// Gives a layer's stretch of one slot.
using LayerReader = std::function<absl::StatusOr<at::Tensor>(SlotId, int layer)>;

// One device's part of a sharded state.
struct DeviceShards {
  const ShardLayout& LayoutOf(SlotId id) const {
    return id.slot == SlotId::kFrozen ? frozen_layout : layout;
  }
  // The shard that the device trains, which comes before its copies of others.
  Shard& own() { return held.front(); }

  ShardLayout layout;
  ShardLayout frozen_layout;
  Placement placement;
  std::vector<Shard> held;
  // The rank within the group that holds a copy of own(), or -1.
  int copy_holder = -1;
  // On one device: gives what no shard in memory has.
  LayerReader from_files;
  // Applies the merge of a round whose last exchange has begun, which a peer may have finished.
  std::function<void()> finish_round;
};

}  // namespace muster
