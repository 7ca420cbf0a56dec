#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "worker/state/pieces.h"
#include "worker/state/shard.h"

namespace muster {

// Tells which rank has which range of each slot of a sharded state. It is alike on all ranks.
class ShardDirectory {
 public:
  // The start of a range, and the place from which it is best taken.
  struct Source {
    // It has no shards if only the files of its rank have the range.
    ShardPlace place;
    Range part;
  };

  // All ranks call it. `groups` has the ranks of each. Those of an averaging job tell each other of
  // its `partitions`.
  static absl::StatusOr<ShardDirectory> Make(const Channel& channel, const DeviceShards& shards,
                                             std::span<const Range> groups, int partitions);

  // The partitions of which some group holds every shard. Their slots are on no device, and show
  // only which ones there are.
  const PartitionStates& partitions() const { return partitions_; }
  bool Holds(int rank, int partition) const { return holders_.at(partition).contains(rank); }
  // Finds the source of the start of `range` in a layer that is nearest to `rank`.
  Source Find(SlotId id, int layer, Range range, int rank) const;

 private:
  // The shards of all groups of one size.
  struct Cut {
    ShardLayout layout;
    ShardLayout frozen_layout;
    std::vector<std::vector<ShardPlace>> places;
  };

  ShardDirectory(const DeviceShards& shards, std::span<const Range> groups);
  absl::Status ShareHeldPartitions(const Channel& channel, const DeviceShards& shards,
                                   int partitions);

  std::map<int, Cut> cuts_;
  std::span<const Range> groups_;
  PartitionStates partitions_;
  std::map<int, std::set<int>> holders_;
};

// Whether the frozen weights of some group are all in memory.
bool HasAllFrozen(const Placement& placement);

// A range of a slot, within one layer, that one rank asks for.
struct Want {
  int rank;
  Range range;
  // The destination has the range's size, and is needed on that rank alone.
  at::Tensor into;
};

// Fills the wants from one slot of the shards. All devices call it with the same ones.
absl::Status Redistribute(const Channel& channel, const ShardDirectory& directory,
                          const DeviceShards& shards, SlotId id, int layer,
                          std::span<const Want> wants);

}  // namespace muster
