#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "worker/strategy/strategy.h"

namespace muster {

// Lists, by their numbers in the training files, those of `rows` whose loss is not finite; or
// all of them, if the fault shows only in the gradient. A long list ends in "...".
std::string ListFaultyRows(const DeviceContext& context, std::span<const int64_t> rows);

}  // namespace muster
