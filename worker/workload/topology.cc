#include "worker/workload/topology.h"

#include <algorithm>
#include <map>

#include "common/spec/strategy_kind.h"

namespace muster {

Placement PlaceShards(std::span<const int> device_counts, bool redundancy) {
  Placement placement;
  for (size_t worker = 0; worker < device_counts.size(); ++worker) {
    const size_t next = (worker + 1) % device_counts.size();
    const int first = static_cast<int>(placement.size());
    const int first_of_next = next == 0 ? 0 : first + device_counts[worker];
    for (int device = 0; device < device_counts[worker]; ++device) {
      std::set<int>& ranks = placement.emplace_back(std::set{first + device});
      if (redundancy && next != worker) ranks.insert(first_of_next + device % device_counts[next]);
    }
  }
  return placement;
}

Topology::Topology(const stored::v1::Generation* generation, int64_t seat)
    : generation_(generation) {
  for (const auto& member : generation->members()) {
    if (member.seat() == seat) worker_ = static_cast<int>(device_counts_.size());
    device_counts_.push_back(member.devices());
  }
}

int Topology::busy_devices() const {
  if (!Averages(generation_->spec())) return member().devices();
  return std::clamp(member().partitions_size(), 1, member().devices());
}

HealPlan Topology::PlanHeal() const {
  HealPlan plan{.step = generation_->step()};
  int rank = 0;
  for (int worker = 0; worker < workers(); ++worker) {
    const bool donates = worker == generation_->donor();
    if (donates) plan.donor = rank;
    const int end = rank + (Averages(generation_->spec()) ? 1 : device_counts_[worker]);
    for (; rank < end; ++rank) {
      // The donor's other devices count too, since they may share its memory.
      if (donates ? rank != plan.donor : generation_->members(worker).behind()) {
        plan.behind.push_back(rank);
      }
    }
  }
  return plan;
}

Placement Topology::HeldShards() const {
  Placement placement;
  int first_rank = 0;
  for (const auto& member : generation_->members()) {
    for (const stored::v1::Holding& holding : member.holdings()) {
      placement.resize(holding.shards());
      placement.at(holding.shard()).insert(first_rank + holding.device());
    }
    first_rank += member.devices();
  }
  return placement;
}

Placement Topology::WantedShards() const {
  return PlaceShards(std::span(device_counts_).first(generation_->sharers()),
                     generation_->spec().strategy().sharded().redundancy() > 0);
}

std::vector<int> Topology::Partitions() const {
  std::vector<int> present;
  for (const auto& member : generation_->members()) {
    present.insert(present.end(), member.partitions().begin(), member.partitions().end());
  }
  return present;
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
