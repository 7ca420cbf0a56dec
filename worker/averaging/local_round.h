#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "worker/averaging/averaging_state.h"
#include "worker/averaging/evaluate.h"
#include "worker/averaging/round_orders.h"
#include "worker/averaging/round_plan.h"
#include "worker/averaging/round_totals.h"
#include "worker/averaging/rules/merge_rule.h"
#include "worker/averaging/trainer.h"

namespace muster {

// What holds for a whole round, alike on all workers.
struct Round {
  RoundPlan plan;
  MergeRule rule;
  // For each partition: its weight before the weights are made to sum to 1.
  std::vector<double> shares;
  // The first partition that takes part.
  int leader = 0;
  // Of the flat layout: what this round merges, and what the one before did.
  Range fragment;
  Range last_fragment;
  int64_t steps_per_epoch = 0;
};

// One device's part of one round. It reads the worker's state, and changes only its trainer.
class LocalRound {
 public:
  struct StepLoss {
    double sum = 0;
    double count = 0;
    int64_t rows = 0;
  };

  // Takes those of the worker's partitions that are in the plan and fall to this device.
  LocalRound(const RoundContext* context, const AveragingState* state, const Round* round,
             int device, int devices);

  // Each of these three leaves this device's part of the message in the trainer.
  // For the warm-up: the gradient of the summed loss.
  absl::Status SumGradients(Trainer& trainer);
  // The weighted sum of `terms` over the partitions, before any step.
  void SumBeforeSteps(Trainer& trainer, const Terms& terms, Range range);
  // Takes the local steps. Under a rule that merges in the background, it leaves the message alone.
  absl::Status Train(Trainer& trainer);

  // For a site, after its steps: a logged step of few rows gets the mean loss of the whole round.
  void BlurLossesOfFewRows();

  RoundTotals& totals() { return totals_; }
  // Of the steps that are logged, by the job's step.
  const std::map<int64_t, StepLoss>& losses() const { return losses_; }
  // Without residuals.
  const LocalStates& next() const { return next_; }
  // Those that have ended an epoch.
  const ChangedLanes& lanes() const { return lanes_; }

 private:
  // How far a partition has moved.
  struct Progress {
    int64_t updates = 0;
    double work = 0;
  };

  const stored::v1::Counters& counters() const { return state_->shared.counters(); }
  LocalState StateOf(int partition) const;
  Vectors VectorsOf(const Trainer& trainer, const LocalState& local) const;
  // In the vectors that the partition has.
  Terms Resolve(const Terms& terms, const LocalState& local) const;
  // What the message should be with a partition's `terms` in it.
  Terms AddToMessage(int partition, const Terms& terms, const Progress& progress);

  // Returns Adam's t.
  int64_t Load(Trainer& trainer, const LocalState& local) const;
  absl::Status ChooseRows(PhaseClock& clock, int partition, int64_t steps_done,
                          Trainer::Step& step);
  // The partition's step that follows `taken` others of this round.
  absl::StatusOr<Trainer::Step> Plan(PhaseClock& clock, int partition, int64_t taken,
                                     int64_t updates);
  void Count(int partition, int64_t taken, const Trainer::Step& step,
             const Trainer::Outcome& outcome);
  absl::StatusOr<Progress> TakeSteps(Trainer& trainer, int partition, int64_t updates_before);
  void Store(Trainer& trainer, int partition, const LocalState& local, const Progress& progress,
             int64_t updates_before);

  const RoundContext* context_;
  const AveragingState* state_;
  const Round* round_;
  std::vector<int> partitions_;
  // The shared vectors on this device, from their first use.
  mutable Vectors shared_;
  bool has_message_ = false;
  RoundTotals totals_;
  std::map<int64_t, StepLoss> losses_;
  LocalStates next_;
  ChangedLanes lanes_;
};

}  // namespace muster
