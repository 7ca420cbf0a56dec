#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Says how many steps each partition takes in one round.
struct RoundPlan {
  // One step of the warm-up, on the sum of all gradients.
  bool synchronous = false;
  // The steps of each partition; 0 if it sits the round out. It then keeps its state, so under a
  // rule that merges in the background its work reaches the anchor only when it is drawn again.
  std::vector<int64_t> steps;
  // If set, `steps` are only the most that may be taken in this time.
  std::optional<double> seconds;
};

// Decides who takes how many steps in a round, and when the job is over. All workers decide alike,
// from the coordinator's settings and the counters, so no round waits for the coordinator.
class RoundPlanner {
 public:
  // `present` are the partitions that some worker runs. `counters` has the rows of each.
  RoundPlanner(const v1::JobSpec* spec, const stored::v1::Counters& counters,
               const std::vector<int>& present);

  // The partitions that are present and have rows. Without any there can be no round.
  const std::vector<int>& partitions() const { return partitions_; }
  // Returns the steps in an epoch of the longest partition.
  int64_t steps_per_epoch() const;
  bool LimitReached(const stored::v1::Counters& counters) const;
  RoundPlan Plan(const v1::Period& period, const stored::v1::Counters& counters) const;

  // Completes the counters of a round, whose steps and loss they have: what is due next, the next
  // adaptive period, and the figures for display.
  void Conclude(const v1::Period& period, const stored::v1::Counters& before,
                stored::v1::Counters& after) const;

 private:
  std::vector<int> Participants(int64_t round) const;
  int64_t PeriodOf(const v1::Period& period, const stored::v1::Rounds& rounds, int partition) const;
  int64_t StepsToLastEpoch(const stored::v1::Rounds& rounds, int partition) const;
  // Returns the epochs that the slowest partition has done, had each taken `less` steps fewer.
  int64_t EpochsDone(const stored::v1::Rounds& rounds, int64_t less = 0) const;
  int64_t EstimateTotalSteps(const stored::v1::Counters& before,
                             const stored::v1::Counters& after) const;

  const v1::JobSpec* spec_;
  std::vector<int> partitions_;
  // For each of the job's partitions.
  std::vector<int64_t> steps_per_epoch_;
};

}  // namespace muster
