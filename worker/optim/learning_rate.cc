#include "worker/optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include <absl/log/absl_check.h>

#include "common/base/status.h"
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

// Rounds up as Hugging Face's `warmup_ratio` does, but not where 0.1 × 30 exceeds 3 by rounding.
int64_t WarmupSteps(const v1::Schedule& schedule, int64_t job_steps) {
  if (!schedule.has_warmup_fraction()) return schedule.warmup_steps();
  constexpr double kJustBelowOne = 1 - 1e-15;
  return static_cast<int64_t>(
      std::ceil(schedule.warmup_fraction() * static_cast<double>(job_steps) * kJustBelowOne));
}

// Falls from 1 to 0 as the last `steps` of a job are done.
double FinalFall(int64_t steps_left, int64_t steps) {
  return std::clamp(Ratio(steps_left, steps), 0.0, 1.0);
}

double Factor(const v1::Schedule& schedule, int64_t steps_done, int64_t job_steps) {
  const int64_t warmup = WarmupSteps(schedule, job_steps);
  if (schedule.has_wsd()) {
    // In a short job, the fall may begin before the warm-up has ended.
    return std::min(steps_done < warmup ? Ratio(steps_done, warmup) : 1,
                    FinalFall(job_steps - steps_done, schedule.wsd().decay_steps()));
  }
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

const v1::Optimizer& OptimizerAt(const stored::v1::Generation& generation, int64_t steps_done) {
  const stored::v1::RateChange* change = ChangeAt(generation, steps_done);
  return change != nullptr && change->has_optimizer() ? change->optimizer()
                                                      : generation.spec().optimizer();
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
  const v1::Schedule& schedule = OptimizerAt(generation, steps_done).schedule();
  const double rate = BaseRate(generation, steps_done);
  const v1::Schedule::Cooldown& cooldown = schedule.cooldown();
  if (!cooldown.has_start_step() || steps_done < cooldown.start_step()) {
    return rate * Factor(schedule, steps_done, job_steps);
  }
  return rate * Factor(schedule, cooldown.start_step(), job_steps) *
         FinalFall(cooldown.start_step() + cooldown.steps() - steps_done, cooldown.steps());
}

absl::Status CheckCooldown(const stored::v1::Generation& generation, int64_t steps_per_epoch) {
  const v1::Schedule::Cooldown& cooldown = generation.spec().optimizer().schedule().cooldown();
  const int64_t start = cooldown.start_step();
  if (!cooldown.has_start_step() || BaseRate(generation, start) == 0 ||
      LearningRate(generation, start, steps_per_epoch) > 0) {
    return absl::OkStatus();
  }
  return Refused("optimizer.schedule.cooldown: the schedule's rate after step ", start,
                 " is 0, so there is nothing to lower; cool down from a step between the ",
                 "warm-up's start and the schedule's end");
}

}  // namespace muster
