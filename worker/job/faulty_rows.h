#pragma once

#include <cstdint>
#include <string>

#include "worker/step/step_engine.h"

namespace muster {

// Later ones go only to the worker's log, so that they do not push other events out.
inline constexpr int64_t kMaxSkipsInHistory = 20;

// For a message, as numbered in the training files.
std::string ListRows(const Workload& workload, std::span<const int64_t> rows);
// Those of this device's rows in a step whose own loss is not finite, or else all of them.
std::string ListFaultyRows(const DeviceContext& context, int64_t step);

}  // namespace muster
