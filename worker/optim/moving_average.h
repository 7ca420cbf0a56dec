#pragma once

#include <cmath>
#include <cstdint>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Returns the share of its way to the weights that their average goes, after `updates` have changed
// them. The average is zero until the first update, and then becomes a copy.
inline double AverageGain(const v1::Optimizer& optimizer, int64_t updates_before, int64_t updates) {
  if (updates_before == 0) return 1;
  return 1 - std::pow(optimizer.ema().decay(), static_cast<double>(updates));
}

}  // namespace muster
