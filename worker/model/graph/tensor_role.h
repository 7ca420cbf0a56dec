#pragma once

#include <cstdint>

namespace muster {

enum class TensorRole : uint8_t {
  // A parameter that gets a gradient.
  kTrained,
  // Never changes: a frozen or unused parameter, a constant, or a buffer that is only read.
  kFixed,
  // The forward pass changes it, as it does BatchNorm's statistics.
  kBuffer,
};

}  // namespace muster
