#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// The step after which a job ends: the first of its limits. For a JobSpec or a RateChange.
template <typename Limits>
int64_t TotalSteps(const Limits& limits, int64_t steps_per_epoch) {
  constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  return std::min(limits.has_epochs() ? limits.epochs() * steps_per_epoch : kNoLimit,
                  limits.has_max_steps() ? limits.max_steps() : kNoLimit);
}

// Once a job's cooldown has a start, its end takes the place of the job's limits. The schedule
// still follows those, so that the rate falls from where it was.
inline std::optional<int64_t> EndOfCooldown(const v1::JobSpec& spec) {
  const v1::Schedule::Cooldown& cooldown = spec.optimizer().schedule().cooldown();
  if (!cooldown.has_start_step()) return std::nullopt;
  return cooldown.start_step() + cooldown.steps();
}

// Whether the schedule's factor can depend on the job's limits.
inline bool FollowsLimits(const v1::Schedule& schedule) {
  return schedule.has_linear() || schedule.has_cosine() || schedule.has_wsd() ||
         schedule.has_warmup_fraction();
}

// The epoch, from 0, of the latest of `steps_done`.
inline int64_t EpochOf(int64_t steps_done, int64_t steps_per_epoch) {
  return std::max<int64_t>(steps_done - 1, 0) / steps_per_epoch;
}

// Whether a multiple of `every` lies after `from`, and not after `to`.
inline bool PassesMultiple(int64_t from, int64_t to, int64_t every) {
  return to / every > from / every;
}

}  // namespace muster
