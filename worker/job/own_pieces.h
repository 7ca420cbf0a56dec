#pragma once

#include <vector>

#include "worker/state/checkpoint/tensor_piece.h"
#include "worker/step/device_context.h"

namespace muster {

// Returns what this device of a sharded job is to save. The pieces of all devices together hold
// each element of the state once. The shards must be in memory.
std::vector<TensorPiece> OwnPieces(const DeviceContext& device);

}  // namespace muster
