#pragma once

#include <functional>
#include <optional>

#include "muster/v1/job_spec.pb.h"
#include "worker/optim/rules/terms.h"

namespace muster {

// What a merge knows besides Δ. Means have the partitions' shares as weights.
struct MergeFacts {
  // The rate of the last step before the differences were taken.
  double learning_rate = 0;
  // How many partitions sent a difference.
  double partitions = 0;
  double mean_steps = 0;
  // FedNova's A: how many gradients' worth a partition has moved.
  double mean_work = 0;
};

// The anchor and the outer momentum after a merge, in terms of the vectors before it.
struct Merge {
  Terms anchor = kAnchor - kDifference;
  // Set by a rule that has outer momentum, whatever its settings.
  std::optional<Terms> momentum;
};

// An averaging strategy. In a round, each partition goes from `start` to kTrained, keeps `keep` and
// sends `difference`; `merge` then moves the anchor. The defaults are local SGD's.
//
// A difference without kTrained is known when the round starts, and travels while it runs. It
// follows from the state between two rounds alone, so a merge in flight is no state of its own: a
// job that resumes or recovers just starts it again.
struct MergeRule {
  bool in_background() const { return difference[Vector::kTrained] == 0; }
  bool has_momentum() const { return merge({}).momentum.has_value(); }

  Terms start = kAnchor;
  std::optional<Terms> keep;
  // Stands for kKept in a partition that has kept nothing yet, or has lost it.
  Terms first_kept = kAnchor;
  Terms difference = kAnchor - kTrained;
  std::function<Merge(const MergeFacts&)> merge = [](const MergeFacts&) { return Merge(); };
  // If set, the job's result is not the anchor, but the partitions' mean of this.
  std::optional<Terms> result;

  // With more than one, round r sends and merges only fragment r, in turn. `start` then applies to
  // the fragment merged last, and the others start from kKept.
  int fragments = 1;
  // Shares are those of the rows, and not equal.
  bool weighs_rows = false;
  bool divides_by_work = false;
  bool clears_optimizer = false;
  // The pull towards the anchor in each local step, μ.
  double proximal = 0;
};

// Takes resolved settings. docs/strategies.md has the formulas.
MergeRule RuleOf(const v1::Strategy& strategy);

}  // namespace muster
