#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/state/heal.h"
#include "worker/state/shard.h"

namespace muster {

// Gives each group's devices one shard each. With `redundancy`, the next worker of the group has a
// copy. `device_counts` has one for each worker, and `groups` has the workers of each.
Placement PlaceShards(std::span<const int> device_counts, std::span<const Range> groups,
                      bool redundancy);

// Says that a partition's state goes from one worker to another.
struct PartitionMove {
  bool operator==(const PartitionMove&) const = default;

  int partition;
  int from;
  int to;
};

// Who trains what in one generation, and where the state must go first, as one member sees it. It
// is a pure function of the generation, so all members agree without a word.
//
// The ranks are all devices, which form one group unless the job has groups. But under averaging
// without groups, each busy device trains by itself, and the ranks are the workers.
class Topology {
 public:
  // `generation` must outlive it.
  Topology(const stored::v1::Generation* generation, int64_t seat);

  int worker() const { return worker_; }
  int workers() const { return generation_->members_size(); }
  const stored::v1::Generation::Member& member() const { return generation_->members(worker_); }
  const std::vector<int>& device_counts() const { return device_counts_; }
  // How many of this worker's devices belong to a group. It is at least one.
  int busy_devices() const;

  // The workers of each group, and its ranks. There are none if the state is to stay where it is.
  std::span<const Range> group_workers() const { return group_workers_; }
  std::span<const Range> group_ranks() const { return group_ranks_; }
  // This worker's, or the number of groups if it is leaving.
  int group() const;

  // The generation must have a donor.
  HealPlan PlanHeal() const;

  // Where the shards are as the generation starts, and where its training needs them.
  Placement HeldShards() const;
  Placement WantedShards() const;

  // The partitions that some member runs.
  std::vector<int> Partitions() const;
  std::span<const int> PartitionsOf(int group) const;
  // These bring each partition's state to the worker that runs it, and from there to the first.
  std::vector<PartitionMove> MovesToRunners() const;
  std::vector<PartitionMove> MovesToFirstWorker() const;

 private:
  bool ranks_are_workers() const;

  const stored::v1::Generation* generation_;
  int worker_ = 0;
  std::vector<int> device_counts_;
  std::vector<Range> group_workers_;
  std::vector<Range> group_ranks_;
};

}  // namespace muster
