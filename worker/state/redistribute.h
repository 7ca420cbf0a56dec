#pragma once

#include <span>

#include "worker/state/pieces.h"
#include "worker/state/shard.h"

namespace muster {

// A range of the flat layout, within one layer, that one rank asks for.
struct Want {
  int rank;
  Range range;
  // The destination has the range's size, and is needed on that rank alone.
  at::Tensor into;
};

// Fills the wants from one slot of the shards. All devices call it with the same ones.
absl::Status Redistribute(const Channel& channel, DeviceShards& shards, int slot, int layer,
                          std::span<const Want> wants);

}  // namespace muster
