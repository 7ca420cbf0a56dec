// The defaults and rules of a JobSpec. Nothing here opens a file.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

inline constexpr size_t kMaxJobNameLength = 63;
inline constexpr int kMaxWorkers = 10'000;
inline constexpr int kMaxPartitions = 10'000;
// The greatest length of the vectors that a balancing ordering compares.
inline constexpr int64_t kMaxBalancedLength = 1 << 22;

// A job name that resembles `text`, and equals it if it is one already.
std::string ValidJobName(std::string_view text);

// Makes every path of `spec` absolute and normal, starting relative ones at `folder`. Empty paths,
// URLs and paths that start at `~` are left for ResolveSpec to refuse.
void ResolvePaths(const std::string& folder, v1::JobSpec& spec);

// Fills in the defaults and checks every field. An error names the field, its value and the way
// out. Resolving a resolved spec changes nothing. Under averaging, `data.partitions` may stay
// unset; the spec must be resolved again once it is known.
absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec);

// The file or folder from which the job takes its first weights; empty if they are random.
std::string SourceOfWeights(const v1::JobSpec& spec);

}  // namespace muster
