#pragma once

#include <cstdint>

#include <c10/core/Device.h>

namespace muster {

// Decides the random numbers that ATen draws next on `device` for the calling thread, whatever
// other threads draw meanwhile.
void SeedThread(at::Device device, uint64_t seed);

}  // namespace muster
