#include "worker/workload/topology.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "common/spec/strategy_kind.h"

namespace muster {

Placement PlaceShards(std::span<const int> device_counts, std::span<const Range> groups,
                      bool redundancy) {
  std::vector<int> first_ranks = {0};
  std::partial_sum(device_counts.begin(), device_counts.end(), std::back_inserter(first_ranks));
  Placement placement;
  for (const Range group : groups) {
    const int first = first_ranks[group.begin];
    const int shards = first_ranks[group.end] - first;
    for (int64_t worker = group.begin; worker < group.end; ++worker) {
      const int64_t next = worker + 1 < group.end ? worker + 1 : group.begin;
      for (int device = 0; device < device_counts[worker]; ++device) {
        const int rank = first_ranks[worker] + device;
        placement.push_back({shards, rank - first, rank});
        if (!redundancy || next == worker) continue;
        placement.push_back(
            {shards, rank - first, first_ranks[next] + device % device_counts[next], true});
      }
    }
  }
  std::ranges::sort(placement);
  return placement;
}

Topology::Topology(const stored::v1::Generation* generation, int64_t seat)
    : generation_(generation) {
  for (const auto& member : generation->members()) {
    if (member.seat() == seat) worker_ = static_cast<int>(device_counts_.size());
    device_counts_.push_back(member.devices());
  }
  std::vector<int> sizes(generation->group_sizes().begin(), generation->group_sizes().end());
  if (sizes.empty() && generation->sharers() > 0) sizes = {generation->sharers()};
  Range workers;
  Range ranks;
  for (const int size : sizes) {
    workers = group_workers_.emplace_back(workers.end, workers.end + size);
    const std::span<const int> counts = Part(std::span<const int>(device_counts_), workers);
    ranks =
        group_ranks_.emplace_back(ranks.end, std::reduce(counts.begin(), counts.end(), ranks.end));
  }
}

bool Topology::ranks_are_workers() const {
  return !Shards(generation_->spec()) && Averages(generation_->spec());
}

int Topology::group() const {
  return static_cast<int>(std::ranges::upper_bound(group_workers_, worker_, {}, &Range::end) -
                          group_workers_.begin());
}

int Topology::busy_devices() const {
  if (!ranks_are_workers()) return member().devices();
  return std::clamp(member().partitions_size(), 1, member().devices());
}

HealPlan Topology::PlanHeal() const {
  HealPlan plan{.step = generation_->step()};
  int rank = 0;
  for (int worker = 0; worker < workers(); ++worker) {
    const bool donates = worker == generation_->donor();
    if (donates) plan.donor = rank;
    (generation_->members(worker).behind() ? plan.joiners : plan.senders).push_back(rank);
    const int end = rank + (ranks_are_workers() ? 1 : device_counts_[worker]);
    for (; rank < end; ++rank) {
      // The donor's other devices count too, since they may share its memory.
      if (donates ? rank != plan.donor : generation_->members(worker).behind()) {
        plan.behind.push_back(rank);
      }
    }
  }
  // A broadcast serves many joiners better, and a transport moves one message at a time.
  if (plan.senders.size() < std::max<size_t>(plan.joiners.size(), 2) || ranks_are_workers()) {
    plan.senders = plan.joiners = {};
  }
  return plan;
}

Placement Topology::HeldShards() const {
  Placement placement;
  int first_rank = 0;
  for (const auto& member : generation_->members()) {
    for (const stored::v1::Holding& holding : member.holdings()) {
      placement.push_back(
          {holding.shards(), holding.shard(), first_rank + holding.device(), holding.copy()});
    }
    first_rank += member.devices();
  }
  std::ranges::sort(placement);
  return placement;
}

// Under ddp another group has the same shards. Under averaging it has other partitions.
Placement Topology::WantedShards() const {
  const v1::JobSpec& spec = generation_->spec();
  const bool is_alone = group_workers_.size() == 1 || Averages(spec);
  return PlaceShards(device_counts_, group_workers_, is_alone && ShardingOf(spec).redundancy() > 0);
}

std::vector<int> Topology::Partitions() const {
  std::set<int> present;
  for (const auto& member : generation_->members()) {
    present.insert(member.partitions().begin(), member.partitions().end());
  }
  return {present.begin(), present.end()};
}

std::span<const int> Topology::PartitionsOf(int group) const {
  return generation_->members(static_cast<int>(group_workers_[group].begin)).partitions();
}

std::vector<PartitionMove> Topology::MovesToRunners() const {
  std::map<int, int> holders;
  for (int worker = 0; worker < workers(); ++worker) {
    for (const int partition : generation_->members(worker).held())
      holders.emplace(partition, worker);
  }
  std::vector<PartitionMove> moves;
  for (int worker = 0; worker < workers(); ++worker) {
    const auto& runner = generation_->members(worker);
    for (const int partition : runner.partitions()) {
      if (holders.contains(partition) && std::ranges::count(runner.held(), partition) == 0) {
        moves.push_back({partition, holders[partition], worker});
      }
    }
  }
  return moves;
}

std::vector<PartitionMove> Topology::MovesToFirstWorker() const {
  std::vector<PartitionMove> moves;
  for (int worker = 1; worker < workers(); ++worker) {
    for (const int partition : generation_->members(worker).partitions()) {
      moves.push_back({partition, worker, 0});
    }
  }
  return moves;
}

}  // namespace muster
