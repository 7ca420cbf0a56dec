#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/protocol/v1/session.pb.h"
#include "worker/averaging/crew.h"
#include "worker/averaging/local_round.h"
#include "worker/averaging/round_timer.h"

namespace muster {

// For all workers to do after a round, if any of them asks.
struct StopSaveFlags {
  bool stop = false;
  bool save = false;
};

struct RoundResult {
  StopSaveFlags flags;
  // For each of its steps that is logged.
  std::vector<protocol::v1::StepMetrics> metrics;
};

// The one implementation of rounds, for every merge rule. All workers make the same calls.
class Rounds {
 public:
  // The state's counters have the rows of every partition that is present.
  Rounds(const RoundContext* context, AveragingState* state);

  const RoundPlanner& planner() const { return planner_; }
  Crew& crew() { return crew_; }

  // One round, or one step of the warm-up. It computes, exchanges, and only then mutates: after an
  // error the state is as it was, but for `pending`. `flags` hears the step that it ends at, or at
  // least passes.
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

  const stored::v1::Counters& counters() const { return state_->shared.counters(); }
  Round Describe(RoundPlan plan) const;
  void Begin(Attempt& attempt);
  absl::Status SumBeforeSteps(Attempt& attempt, const Terms& terms, Range range);
  absl::Status Compute(Attempt& attempt);
  absl::Status ExchangeMessage(const Attempt& attempt);
  void Prepare(const Attempt& attempt);
  absl::StatusOr<std::vector<double>> ExchangeLosses(const Attempt& attempt, int64_t end_step,
                                                     stored::v1::Counters& next);
  // Both are the last thing that a round does, and cannot fail.
  void ApplyGradient(const Attempt& attempt, RoundTotals& totals, stored::v1::Counters& next);
  void ApplyMerge(const Attempt& attempt, RoundTotals& totals, stored::v1::Counters& next);

  const RoundContext* context_;
  AveragingState* state_;
  RoundPlanner planner_;
  Crew crew_;
  RoundTimer timer_;
  // A worker without a partition still rounds its range of each sum. What that leaves out belongs
  // to no state, and lasts as long as the generation.
  at::Tensor idle_residual_;
};

}  // namespace muster
