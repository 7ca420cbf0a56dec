#pragma once

#include <functional>
#include <set>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "worker/kernels/update_rule.h"
#include "worker/state/shard_layout.h"

namespace muster {

// Gives a layer's stretch of one slot: 0 has the weights, and the moments follow.
using LayerReader = std::function<absl::StatusOr<at::Tensor>(int slot, int layer)>;

// One shard of the trained parameters and their moments, on one device.
struct Shard {
  // Returns a shard that is all zeros.
  static Shard Allocate(const ShardLayout& layout, int index, at::Device device);

  kernels::UpdateBuffers Buffers() const;
  // Returns `part` of what the shard owns of a layer, from one slot.
  absl::StatusOr<at::Tensor> Read(const ShardLayout& layout, int slot, int layer, Range part) const;

  int index = 0;
  std::vector<at::Tensor> slots;
  // Summed over all devices. It outlives a step that fails, which a peer may yet have applied.
  at::Tensor gradient;
  // In place of the slots, for the one shard of a state that is still in its files.
  LayerReader from_files;
};

// For each shard, the ranks that hold it.
using Placement = std::vector<std::set<int>>;

// One device's part of a sharded state.
struct DeviceShards {
  Shard& Find(int index);

  const ShardLayout* layout;
  Placement placement;
  std::vector<Shard> held;
};

}  // namespace muster
