#include "worker/averaging/round_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/base/random.h"
#include "common/spec/job_length.h"
#include "worker/data/order/row_schedule.h"

namespace muster {
namespace {

using stored::v1::Counters;

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

bool IsCurrent(const stored::v1::Rounds::AdaptivePeriod& state,
               const v1::Period::Adaptive& settings) {
  return state.initial_steps() == settings.initial_steps();
}

// AdaComm. The first round after a change of the setting gives the loss and rate to compare with.
void Adapt(const v1::Period::Adaptive& settings, int64_t round_start, Counters& counters) {
  const double rate = counters.rounds().learning_rate();
  stored::v1::Rounds::AdaptivePeriod& state = *counters.mutable_rounds()->mutable_adaptive();
  if (!IsCurrent(state, settings)) {
    state.set_initial_steps(settings.initial_steps());
    state.set_steps(settings.initial_steps());
    state.set_first_loss(counters.loss());
    state.set_first_rate(rate);
    state.set_adjusted_at(round_start);
  }
  if (counters.step() - state.adjusted_at() < settings.every_steps()) return;
  const double proposed =
      std::ceil(static_cast<double>(state.initial_steps()) *
                std::sqrt(state.first_rate() / rate * (counters.loss() / state.first_loss())));
  // Neither holds for NaN, as from a rate of 0.
  const bool lowers = proposed >= 1 && proposed < static_cast<double>(state.steps());
  state.set_steps(lowers ? static_cast<int64_t>(proposed) : (state.steps() + 1) / 2);
  state.set_adjusted_at(counters.step());
}

}  // namespace

RoundPlanner::RoundPlanner(const v1::JobSpec* spec, const Counters& counters,
                           const std::vector<int>& present)
    : spec_(spec), steps_per_epoch_(counters.rounds().partitions_size()) {
  for (const int partition : present) {
    steps_per_epoch_[partition] =
        DivideUp(counters.rounds().partitions(partition).rows(), RowsPerStep(*spec, partition));
    if (steps_per_epoch_[partition] > 0) partitions_.push_back(partition);
  }
  std::ranges::sort(partitions_);
}

int64_t RoundPlanner::steps_per_epoch() const { return std::ranges::max(steps_per_epoch_); }

int64_t RoundPlanner::StepsToLastEpoch(const stored::v1::Rounds& rounds, int partition) const {
  return spec_->epochs() * steps_per_epoch_[partition] - rounds.partitions(partition).steps();
}

int64_t RoundPlanner::EpochsDone(const stored::v1::Rounds& rounds, int64_t less) const {
  int64_t epochs = kNoLimit;
  for (const int partition : partitions_) {
    const int64_t steps = std::max<int64_t>(rounds.partitions(partition).steps() - less, 0);
    epochs = std::min(epochs, steps / steps_per_epoch_[partition]);
  }
  return epochs;
}

bool RoundPlanner::LimitReached(const Counters& counters) const {
  return (spec_->has_max_steps() && counters.step() >= spec_->max_steps()) ||
         (spec_->has_max_rounds() && counters.rounds().done() >= spec_->max_rounds()) ||
         (spec_->has_epochs() && EpochsDone(counters.rounds()) >= spec_->epochs());
}

std::vector<int> RoundPlanner::Participants(int64_t round) const {
  if (!spec_->has_participation()) return partitions_;
  std::vector<int64_t> drawn(partitions_.begin(), partitions_.end());
  Random(RandomUse::kParticipation, {spec_->seed(), static_cast<uint64_t>(round)}).Shuffle(drawn);
  const int64_t count = std::llround(spec_->participation() * static_cast<double>(drawn.size()));
  return {drawn.begin(), drawn.begin() + std::max<int64_t>(count, 1)};
}

int64_t RoundPlanner::PeriodOf(const v1::Period& period, const stored::v1::Rounds& rounds,
                               int partition) const {
  if (period.has_per_partition()) return period.per_partition().steps(partition);
  if (period.has_local_epochs()) return period.local_epochs() * steps_per_epoch_[partition];
  if (period.has_seconds()) return kNoLimit;
  if (!period.has_adaptive()) return period.steps();
  return IsCurrent(rounds.adaptive(), period.adaptive()) ? rounds.adaptive().steps()
                                                         : period.adaptive().initial_steps();
}

RoundPlan RoundPlanner::Plan(const v1::Period& period, const Counters& counters) const {
  const stored::v1::Rounds& rounds = counters.rounds();
  RoundPlan plan{.synchronous = rounds.done() == 0 && counters.step() < period.warmup_steps(),
                 .steps = std::vector<int64_t>(steps_per_epoch_.size())};
  for (const int partition : plan.synchronous ? partitions_ : Participants(rounds.done())) {
    plan.steps[partition] = plan.synchronous ? 1 : PeriodOf(period, rounds, partition);
  }
  if (period.has_seconds() && !plan.synchronous) plan.seconds = period.seconds();

  // The last round is only as long as the limit needs.
  int64_t most = spec_->has_max_steps() ? spec_->max_steps() - counters.step() : kNoLimit;
  const auto needed = [&](int partition) { return StepsToLastEpoch(rounds, partition); };
  const auto finishes = [&](int partition) { return plan.steps[partition] >= needed(partition); };
  if (spec_->has_epochs() && std::ranges::all_of(partitions_, finishes)) {
    most = std::min(most, needed(std::ranges::max(partitions_, {}, needed)));
  }
  for (int64_t& steps : plan.steps) steps = std::min(steps, most);
  return plan;
}

// Supposes that each partition keeps the pace that it has had.
int64_t RoundPlanner::EstimateTotalSteps(const Counters& before, const Counters& after) const {
  const auto step = static_cast<double>(after.step());
  double total = spec_->has_max_steps() ? static_cast<double>(spec_->max_steps()) : HUGE_VAL;
  if (spec_->has_max_rounds() && after.rounds().done() > 0) {
    const auto left = static_cast<double>(spec_->max_rounds() - after.rounds().done());
    total = std::min(total, step + left * static_cast<double>(after.step() - before.step()));
  }
  if (spec_->has_epochs()) {
    double longest = 0;
    for (const int partition : partitions_) {
      const auto done = static_cast<double>(after.rounds().partitions(partition).steps());
      const auto left = static_cast<double>(StepsToLastEpoch(after.rounds(), partition));
      longest = std::max(longest, left * step / std::max(done, 1.0));
    }
    total = std::min(total, step + longest);
  }
  return total < static_cast<double>(kNoLimit) ? static_cast<int64_t>(total) : 0;
}

void RoundPlanner::Conclude(const v1::Period& period, const Counters& before,
                            Counters& after) const {
  stored::v1::Rounds& rounds = *after.mutable_rounds();
  rounds.set_validation_due(
      spec_->has_validate_every()
          ? PassesMultiple(before.step(), after.step(), spec_->validate_every())
          : EpochsDone(rounds) > EpochsDone(before.rounds()));
  rounds.set_epoch(EpochsDone(rounds, /*less=*/1));
  rounds.set_total_steps(EstimateTotalSteps(before, after));
  if (!period.has_adaptive()) {
    rounds.clear_adaptive();
  } else if (rounds.done() > 0) {
    Adapt(period.adaptive(), before.step(), after);
  }
}

}  // namespace muster
