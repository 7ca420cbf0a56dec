#pragma once

#include <cstdint>
#include <string>

#include "worker/step/step_engine.h"

namespace muster {

// Skipped steps beyond this many go only to the worker's log, so as not to push other events out.
inline constexpr int64_t kMaxSkipsInHistory = 20;

// Lists `rows` for a message, by their numbers in the training files.
std::string ListRows(const Workload& workload, std::span<const int64_t> rows);
// Lists this device's rows of `step` whose own loss is not finite, or else all of its rows.
std::string ListFaultyRows(const DeviceContext& context, int64_t step);

}  // namespace muster
