#pragma once

#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/data/moments.h"

namespace muster {

// A site sends no statistic of fewer values than this.
inline constexpr int kLeastValuesShared = 10;

// What a site learns its preprocessing from: `pooled` or, while that is empty, `own`. The error
// leaves the place to the caller.
absl::StatusOr<std::vector<Moments>> ChooseMoments(std::span<const Moments> own,
                                                   std::span<const Moments> pooled);

}  // namespace muster
