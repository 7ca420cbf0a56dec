#pragma once

#include <cstdint>
#include <optional>

#include <c10/core/Device.h>

namespace muster {

// What decides the random numbers of a pass, or of one operator in it.
struct RandomKey {
  uint64_t seed = 0;
  // Where the pass starts in its batch. If set, each row of a dropout mask on a CPU follows from
  // the seed and its own place in the batch.
  std::optional<int64_t> first_row;
};

// Decides the random numbers that ATen draws next on `device` for the calling thread, whatever
// other threads draw meanwhile.
void SeedThread(at::Device device, const RandomKey& key);

}  // namespace muster
