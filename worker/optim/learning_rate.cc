#include "worker/optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include <absl/log/absl_check.h>

#include "common/spec/job_length.h"

namespace muster {
namespace {

// Null before the first generation.
const stored::v1::RateChange* ChangeAt(const stored::v1::Generation& generation, int64_t step) {
  for (const stored::v1::RateChange& change : generation.rates() | std::views::reverse) {
    if (change.step() <= step) return &change;
  }
  return nullptr;
}

double Ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

double Factor(const v1::Schedule& schedule, int64_t steps_done, int64_t job_steps) {
  const int64_t warmup = schedule.warmup_steps();
  if (steps_done < warmup) return Ratio(steps_done, warmup);
  if (schedule.has_step()) {
    const int64_t drops = (steps_done - warmup) / schedule.step().every_steps();
    return std::pow(schedule.step().factor(), static_cast<double>(drops));
  }
  if (!schedule.has_linear() && !schedule.has_cosine()) return 1;
  const v1::Schedule::Decay& decay = schedule.has_linear() ? schedule.linear() : schedule.cosine();
  const int64_t total = decay.has_total_steps() ? decay.total_steps() : job_steps;
  const double done = std::min(Ratio(steps_done - warmup, total - warmup), 1.0);
  const double left =
      schedule.has_linear() ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(decay.final_factor(), 1.0, left);
}

}  // namespace

const stored::v1::RateChange& SettingsAt(const stored::v1::Generation& generation,
                                         int64_t steps_done) {
  const stored::v1::RateChange* change = ChangeAt(generation, steps_done);
  ABSL_CHECK(change != nullptr);
  return *change;
}

double BaseRate(const stored::v1::Generation& generation, int64_t steps_done) {
  const stored::v1::RateChange* change = ChangeAt(generation, steps_done);
  return change == nullptr ? generation.spec().optimizer().learning_rate()
                           : change->learning_rate();
}

double LearningRate(const stored::v1::Generation& generation, int64_t steps_done,
                    int64_t steps_per_epoch) {
  const stored::v1::RateChange* change = ChangeAt(generation, steps_done);
  const int64_t job_steps = change == nullptr ? TotalSteps(generation.spec(), steps_per_epoch)
                                              : TotalSteps(*change, steps_per_epoch);
  return BaseRate(generation, steps_done) *
         Factor(generation.spec().optimizer().schedule(), steps_done, job_steps);
}

}  // namespace muster
