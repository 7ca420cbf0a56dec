#pragma once

#include <cstdint>
#include <functional>

namespace muster {

enum class Phase : uint8_t {
  kForward,
  kExchange,
  kUpdate,
  kValidate,
  kConnect,
  kHeal,
  kCheckpoint,
  kResult,
  // In sharded jobs. Averaging ones gather for a checkpoint, and reshard to move partitions.
  kGather,
  kScatter,
  kReshard,
  kCommit,
};

// Lets tests fail a worker at an exact place: it is called, for the first device, on entering a
// phase of the given step. Empty in the product.
using FaultHook = std::function<void(Phase, int64_t step)>;

}  // namespace muster
