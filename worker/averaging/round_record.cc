#include "worker/averaging/round_record.h"

#include <algorithm>

#include <absl/time/clock.h>

#include "worker/optim/learning_rate.h"

namespace muster {
namespace {

int64_t Most(const RoundPlan& plan, RoundTotals& totals, RoundTotals::OfPartition what) {
  double most = 0;
  for (int partition = 0; partition < std::ssize(plan.steps); ++partition) {
    most = std::max(most, totals.of(partition, what));
  }
  return static_cast<int64_t>(most);
}

}  // namespace

int64_t MostSteps(const RoundPlan& plan, RoundTotals& totals) {
  return Most(plan, totals, RoundTotals::kTaken);
}

stored::v1::Counters CountRound(const stored::v1::Generation& generation, const Round& round,
                                RoundTotals& totals, stored::v1::Counters counters) {
  const int64_t steps = MostSteps(round.plan, totals);
  counters.set_step(counters.step() + steps);
  if (!round.mix.weights().empty()) *counters.mutable_mix() = round.mix;
  counters.set_updates(counters.updates() + steps -
                       Most(round.plan, totals, RoundTotals::kSkipped));
  counters.set_skipped_in_a_row(Most(round.plan, totals, RoundTotals::kSkippedInARow));
  counters.set_examples(counters.examples() + static_cast<int64_t>(totals[RoundTotals::kExamples]));
  counters.set_tokens(counters.tokens() + static_cast<int64_t>(totals[RoundTotals::kTokens]));
  if (totals[RoundTotals::kCount] > 0)
    counters.set_loss(totals[RoundTotals::kLoss] / totals[RoundTotals::kCount]);

  stored::v1::Rounds& rounds = *counters.mutable_rounds();
  rounds.set_period_steps(steps);
  rounds.set_learning_rate(LearningRate(generation, counters.step() - 1, round.steps_per_epoch));
  for (int index = 0; index < rounds.partitions_size(); ++index) {
    stored::v1::Rounds::Partition& partition = *rounds.mutable_partitions(index);
    partition.set_in_last_round(round.plan.steps[index] > 0);
    if (!partition.in_last_round()) continue;
    if (!round.plan.synchronous) partition.set_rounds(partition.rounds() + 1);
    partition.set_steps(partition.steps() +
                        static_cast<int64_t>(totals.of(index, RoundTotals::kTaken)));
    partition.set_skipped_in_a_row(
        static_cast<int64_t>(totals.of(index, RoundTotals::kSkippedInARow)));
  }
  return counters;
}

std::vector<protocol::v1::StepMetrics> MetricsOf(const stored::v1::Generation& generation,
                                                 const Round& round, std::span<const double> losses,
                                                 const stored::v1::Counters& counters) {
  const v1::JobSpec& spec = generation.spec();
  protocol::v1::StepMetrics common;
  common.set_epoch(counters.rounds().epoch());
  common.set_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  common.set_workers(generation.members_size());
  if (counters.train_seconds() > 0) {
    common.set_tokens_per_second(static_cast<double>(counters.tokens()) / counters.train_seconds());
  }
  common.set_round(counters.rounds().done());
  *common.mutable_usage() = counters.rounds().usage();
  if (spec.has_participation() || spec.data().has_private_()) {
    for (int partition = 0; partition < std::ssize(round.plan.steps); ++partition) {
      if (round.plan.steps[partition] > 0) common.add_partitions(partition);
    }
  }

  std::vector<protocol::v1::StepMetrics> lines(losses.size() / 2, common);
  int64_t step = (counters.step() / spec.log_every() - std::ssize(lines)) * spec.log_every();
  for (size_t index = 0; index < lines.size(); ++index) {
    step += spec.log_every();
    lines[index].set_step(step);
    lines[index].set_loss(losses[2 * index] / losses[2 * index + 1]);
    lines[index].set_skipped(losses[2 * index + 1] == 0);
    lines[index].set_learning_rate(LearningRate(generation, step - 1, round.steps_per_epoch));
  }
  return lines;
}

}  // namespace muster
