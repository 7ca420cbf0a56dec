#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "worker/averaging/evaluate.h"
#include "worker/averaging/local_model.h"
#include "worker/averaging/round_orders.h"
#include "worker/averaging/round_plan.h"
#include "worker/averaging/round_totals.h"
#include "worker/optim/rules/merge_rule.h"
#include "worker/state/training_state.h"

namespace muster {

// What holds for a whole round, alike on all workers.
struct Round {
  RoundPlan plan;
  MergeRule rule;
  // For each partition: its weight before the weights are made to sum to 1.
  std::vector<double> shares;
  // The first partition that takes part.
  int leader = 0;
  // The range of the flat layout that this round merges.
  Range merged;
  // Where the vectors have that, and what the round before merged.
  Range fragment;
  Range last_fragment;
  int64_t steps_per_epoch = 0;
  // Empty unless the job has `data.mix`.
  stored::v1::Mix mix;
};

// One device's part of one round. It reads the worker's state, and changes only its model.
class LocalRound {
 public:
  struct StepLoss {
    double sum = 0;
    double count = 0;
    int64_t rows = 0;
  };

  // Takes those of the worker's partitions that are in the plan and fall to this device.
  LocalRound(const RoundContext* context, const TrainingState* state, const Round* round,
             int device, int devices);

  // Each of these three leaves this device's part of the message in the model.
  // In the warm-up, that part is the gradient of the summed loss.
  absl::Status SumGradients(LocalModel& model);
  // Computes the weighted sum of `terms` over the partitions, before any step.
  void SumBeforeSteps(LocalModel& model, const Terms& terms, Range range);
  // Takes the local steps. Under a rule that merges in the background, it leaves the message alone.
  absl::Status Train(LocalModel& model);

  // For a site, after its steps: a logged step of few rows gets the mean loss of the whole round.
  void BlurLossesOfFewRows();

  RoundTotals& totals() { return totals_; }
  // The losses of the steps that are logged, by the job's step.
  const std::map<int64_t, StepLoss>& losses() const { return losses_; }
  // The partitions' states after this round, without their residuals.
  const PartitionStates& next() const { return next_; }
  // The lanes that have ended an epoch in this round.
  const ChangedLanes& lanes() const { return lanes_; }

 private:
  // How far a partition has moved.
  struct Progress {
    int64_t updates = 0;
    double work = 0;
  };

  const stored::v1::Counters& counters() const { return state_->counters(); }
  PartitionState StateOf(int partition) const;
  Vectors VectorsOf(const LocalModel& model, const PartitionState& local) const;
  // Rewrites `terms` with the rule's `first_kept` if the partition has kept nothing yet.
  Terms Resolve(const Terms& terms, const PartitionState& local) const;
  // What the message should be with a partition's `terms` in it.
  Terms AddToMessage(int partition, const Terms& terms, const Progress& progress);

  // Loads the partition's starting weights and moments into `model`, and returns Adam's t.
  int64_t Load(LocalModel& model, const PartitionState& local) const;
  // Makes the model's engine read the partition's rows, from the weights that are now loaded.
  void PointAt(LocalModel& model, int partition) const;
  bool ChooseRows(int partition, int64_t step, StepRows& chosen) const;
  // Runs a step of the partition, and adds its rows to the message of a model that fails.
  absl::StatusOr<StepResult> NamingRows(int partition, int64_t step,
                                        absl::FunctionRef<absl::StatusOr<StepResult>()> run) const;
  const stored::v1::Lane& LaneOf(int partition) const;
  // Returns the partition's step that follows `taken` others of this round, once its rows are
  // known. Its learning rate is that of the job's step at the same place in the round.
  absl::StatusOr<StepRequest> Plan(PhaseClock& clock, int partition, int64_t taken,
                                   int64_t updates);
  // Adds that step to the totals, and returns how many rows it had.
  int64_t Count(int partition, int64_t taken, const StepResult& result);
  absl::StatusOr<Progress> TakeSteps(LocalModel& model, int partition, int64_t updates_before);
  void Store(LocalModel& model, int partition, const PartitionState& local,
             const Progress& progress, int64_t updates_before);

  const RoundContext* context_;
  const TrainingState* state_;
  const Round* round_;
  std::vector<int> partitions_;
  // The shared vectors on this device, from their first use.
  mutable Vectors shared_;
  bool has_message_ = false;
  RoundTotals totals_;
  std::map<int64_t, StepLoss> losses_;
  PartitionStates next_;
  ChangedLanes lanes_;
};

}  // namespace muster
