// Expands the flags --sweep into combinations of settings.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

// As many as a coordinator queues.
inline constexpr size_t kMaxSweepJobs = 1000;

// Each of `sweeps` is KEY=V1,V2,... A comma within brackets, braces or quotes is part of its value.
// Returns each combination as a list of KEY=VALUE, with the last key changing fastest. Without any
// sweep, there is one empty combination.
absl::StatusOr<std::vector<std::vector<std::string>>> ExpandSweeps(
    std::span<const std::string> sweeps);

}  // namespace muster
