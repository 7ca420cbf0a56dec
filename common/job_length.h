#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// The step after which a job ends: the first of its limits.
inline int64_t TotalSteps(const v1::JobSpec& spec, int64_t steps_per_epoch) {
  constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  return std::min(spec.has_epochs() ? spec.epochs() * steps_per_epoch : kNoLimit,
                  spec.has_max_steps() ? spec.max_steps() : kNoLimit);
}

}  // namespace muster
