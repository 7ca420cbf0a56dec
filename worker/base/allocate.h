#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace muster {

// Returns a flat tensor of zeros. A large one on the CPU is on huge pages, and goes back to the
// system when it is freed, where malloc would keep it.
at::Tensor AllocateZeros(int64_t size, at::ScalarType type, at::Device device);

}  // namespace muster
