#pragma once

#include <cstdint>
#include <string>

#include "worker/strategy/strategy.h"

namespace muster {

// For a message: those of this device's rows in a step whose own loss is not finite, or else all
// of them, as numbered in the training files.
std::string ListFaultyRows(const DeviceContext& context, int64_t step);

}  // namespace muster
