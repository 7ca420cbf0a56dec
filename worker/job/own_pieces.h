#pragma once

#include <optional>
#include <vector>

#include "common/formats/checkpoint_search.h"
#include "worker/job/strategy.h"

namespace muster {

// Returns what this device of a sharded job is to save. Returns nothing, on all devices alike,
// unless the shards of some group are all in memory.
std::optional<StatePart> PartOfDevice(const DeviceContext& device,
                                      const stored::v1::Counters& counters);

// Has each device read its own `pieces` from the checkpoint that the rank `loader` has loaded. All
// devices call this, and only the loader's `checkpoint` counts. Returns false on all of them if the
// state came from no checkpoint, or if one of them cannot read it. The loader must then send it.
absl::StatusOr<bool> ReadOwnPieces(const DeviceContext& device, int loader,
                                   const std::optional<FoundCheckpoint>& checkpoint,
                                   std::span<const TensorPiece> pieces);
// Returns the pieces of all shards that a device holds, with the copies.
std::vector<TensorPiece> HeldPieces(const TrainingState& state, const DeviceShards& shards);

}  // namespace muster
