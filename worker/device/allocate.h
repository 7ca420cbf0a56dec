#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace muster {

// A flat buffer that will be passed over at every step. On the CPU it asks for huge pages.
at::Tensor AllocateZeros(int64_t size, at::ScalarType type, at::Device device);

}  // namespace muster
