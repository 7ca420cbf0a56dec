#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/protocol/v1/session.pb.h"
#include "worker/averaging/local_round.h"
#include "worker/averaging/round_timer.h"
#include "worker/device/device_threads.h"

namespace muster {

// What a round tells the loop.
struct RoundResult {
  StopSaveFlags flags;
  // There is one entry for each of the round's steps that is logged.
  std::vector<protocol::v1::StepMetrics> metrics;
};

// Runs an averaging job's rounds for any merge rule, on one worker or on one device of a group. All
// of them make the same calls.
class Rounds {
 public:
  // The state's counters have the rows of every partition that is present.
  Rounds(const RoundContext* context, TrainingState* state);

  const RoundPlanner& planner() const { return planner_; }
  int devices() const { return threads_.size(); }
  // Does the work on all busy devices at once.
  absl::Status OnDevices(absl::FunctionRef<absl::Status(LocalModel&, int index)> work);

  // Runs one round, or one step of the warm-up. It computes, exchanges, and only then mutates:
  // after an error the state is as it was, but for `pending`. `flags` hears the step that it ends
  // at, or at least passes.
  absl::StatusOr<RoundResult> Run(absl::FunctionRef<StopSaveFlags(int64_t step)> flags);
  // The flat parameters with which the job would end now. The state does not change.
  absl::StatusOr<at::Tensor> Result();

 private:
  // One worker's side of a round that is under way.
  struct Attempt {
    Round round;
    std::deque<LocalRound> devices;
    // The sum over this worker's devices, and later over the workers.
    at::Tensor message;
    at::Tensor residual;
  };

  const stored::v1::Counters& counters() const { return state_->counters(); }
  PhaseClock& clock() { return models_.front()->clock; }
  // After a run in which each device has made its message, returns their sum on the first.
  const at::Tensor& SumMessages(Range range);
  Round Describe(RoundPlan plan) const;
  void Begin(Attempt& attempt);
  absl::Status SumBeforeSteps(Attempt& attempt, const Terms& terms, Range range);
  absl::Status Compute(Attempt& attempt);
  absl::Status ExchangeMessage(const Attempt& attempt, Range flat, const at::Tensor& residual);
  void Prepare(const Attempt& attempt);
  absl::StatusOr<std::vector<double>> ExchangeLosses(const Attempt& attempt, int64_t end_step,
                                                     stored::v1::Counters& next);
  // These two say how the round ends, and count that in `next`. They return null if it changes no
  // weight.
  absl::StatusOr<Merger> DecideOnGradient(const Attempt& attempt, RoundTotals& totals,
                                          stored::v1::Counters& next);
  Merger DecideOnMerge(const Attempt& attempt, RoundTotals& totals, stored::v1::Counters& next);

  const RoundContext* context_;
  TrainingState* state_;
  RoundPlanner planner_;
  // Each is made on its own thread, at its first work.
  std::vector<std::unique_ptr<LocalModel>> models_;
  DeviceThreads threads_;
  RoundTimer timer_;
  // A worker without a partition still rounds its range of each sum. What that leaves out belongs
  // to no state, and lasts as long as the generation.
  at::Tensor idle_residual_;
};

}  // namespace muster
