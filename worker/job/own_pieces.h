#pragma once

#include <optional>
#include <vector>

#include "common/formats/checkpoint_search.h"
#include "worker/state/checkpoint/tensor_piece.h"
#include "worker/step/device_context.h"

namespace muster {

// Returns what this device of a sharded job is to save. The pieces of all devices together hold
// each element of the state once. The shards must be in memory.
std::vector<TensorPiece> OwnPieces(const DeviceContext& device);

// Has each device read its own `pieces` from the checkpoint that the rank `loader` has loaded. All
// devices call this, and only the loader's `checkpoint` counts. Returns false on all of them if the
// state came from no checkpoint, or if one of them cannot read it. The loader must then send it.
absl::StatusOr<bool> ReadOwnPieces(const DeviceContext& device, int loader,
                                   const std::optional<FoundCheckpoint>& checkpoint,
                                   std::span<const TensorPiece> pieces);
// Returns the pieces of all shards that a device holds, with the copies.
std::vector<TensorPiece> HeldPieces(const DeviceShards& shards);

}  // namespace muster
