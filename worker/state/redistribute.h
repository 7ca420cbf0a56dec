#pragma once

#include <span>

#include "worker/comm/collective.h"
#include "worker/state/shard.h"

namespace muster {

// A range of the flat layout, within one layer, that one rank asks for.
struct Want {
  int rank;
  Range range;
  // Of the range's size; needed on that rank alone.
  at::Tensor into;
};

// Fills the wants from one buffer of the shards. All devices call it with the same ones.
absl::Status Redistribute(Collective& collective, DeviceShards& shards, int buffer, int layer,
                          std::span<const Want> wants);

}  // namespace muster
