#include "worker/state/shard_directory.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <tuple>

#include <ATen/ops/empty.h>
#include <absl/functional/function_ref.h>

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

bool IsWhole(const Placement& placement, absl::FunctionRef<bool(const ShardPlace&)> counts) {
  std::map<int, std::set<int>> held_by_number;
  for (const ShardPlace& place : placement) {
    if (counts(place)) held_by_number[place.shards].insert(place.shard);
  }
  return std::ranges::any_of(held_by_number,
                             [](const auto& cut) { return std::ssize(cut.second) == cut.first; });
}

absl::StatusOr<at::Tensor> Read(const DeviceShards& shards, const ShardDirectory::Source& source,
                                SlotId id, int layer) {
  const ShardLayout& layout = shards.LayoutOf(id);
  const auto shard = std::ranges::find(shards.held, source.place.shard, &Shard::index);
  if (source.place.shards > 0 && shard != shards.held.end()) {
    if (const at::Tensor values = shard->Find(id); values.defined() && !values.is_meta()) {
      return Slice(values, layout.Locate(layer, shard->index, source.part));
    }
  }
  MUSTER_ASSIGN_OR_RETURN(const at::Tensor whole, shards.from_files(id, layer));
  const int64_t start = layout.flat().RangeOf(layer).begin;
  return Slice(whole, {source.part.begin - start, source.part.end - start});
}

}  // namespace

ShardDirectory::ShardDirectory(const DeviceShards& shards, std::span<const Range> groups)
    : groups_(groups) {
  const FlatLayout& flat = shards.layout.flat();
  for (const ShardPlace& place : shards.placement) {
    if (!cuts_.contains(place.shards)) {
      cuts_.emplace(place.shards, Cut{{&flat, place.shards},
                                      {&flat.frozen(), place.shards},
                                      std::vector<std::vector<ShardPlace>>(place.shards)});
    }
    cuts_.at(place.shards).places[place.shard].push_back(place);
  }
}

absl::StatusOr<ShardDirectory> ShardDirectory::Make(const Channel& channel,
                                                    const DeviceShards& shards,
                                                    std::span<const Range> groups, int partitions) {
  ShardDirectory directory(shards, groups);
  if (partitions > 0)
    MUSTER_RETURN_IF_ERROR(directory.ShareHeldPartitions(channel, shards, partitions));
  return directory;
}

// Each rank gives one number for each partition: Adam's t, above a bit for each slot that it has.
absl::Status ShardDirectory::ShareHeldPartitions(const Channel& channel, const DeviceShards& shards,
                                                 int partitions) {
  std::vector<int64_t> own(partitions);
  for (const auto& [partition, state] :
       shards.held.empty() ? PartitionStates() : shards.held.front().partitions) {
    own[partition] = state.updates << PartitionState::kSlots;
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      own[partition] |= int64_t{state.slots[slot].defined()} << slot;
    }
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<int64_t> all, channel.ShareAll(own));
  const at::Tensor nowhere =
      at::empty({shards.layout.flat().size()}, at::TensorOptions(at::kMeta).dtype(at::kFloat));
  for (int partition = 0; partition < partitions; ++partition) {
    std::set<int>& holders = holders_[partition];
    int64_t told = 0;
    const auto holds = [&](const ShardPlace& place) {
      const int64_t of_rank = all[int64_t{place.rank} * partitions + partition];
      if (of_rank != 0) holders.insert(place.rank);
      told |= of_rank;
      return of_rank != 0;
    };
    if (!IsWhole(shards.placement, holds)) continue;
    PartitionState& state = partitions_[partition] = {.updates = told >> PartitionState::kSlots};
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      if ((told >> slot & 1) != 0) state.slots[slot] = nowhere;
    }
  }
  return absl::OkStatus();
}

ShardDirectory::Source ShardDirectory::Find(SlotId id, int layer, Range range, int rank) const {
  const auto group_of = [&](int any) {
    return std::ranges::upper_bound(groups_, any, {}, &Range::end);
  };
  const auto distance = [&](const ShardPlace& place) {
    return std::tuple(place.rank != rank, group_of(place.rank) != group_of(rank), place.is_copy,
                      std::abs(place.rank - rank));
  };
  std::optional<Source> nearest;
  int64_t end = range.end;
  for (const Cut& cut : cuts_ | std::views::values) {
    const ShardLayout& layout = id.slot == SlotId::kFrozen ? cut.frozen_layout : cut.layout;
    const int shard = layout.OwnerOf(layer, range.begin);
    const Range part = Overlap(range, layout.Owned(layer, shard));
    end = std::min(end, part.end);
    for (const ShardPlace& place : cut.places[shard]) {
      const bool has_it = id.partition != SlotId::kShared ? Holds(place.rank, id.partition)
                                                          : id.slot >= 0 || !place.is_copy;
      if (has_it && (!nearest || distance(place) < distance(nearest->place)))
        nearest = {place, part};
    }
  }
  return nearest.value_or(Source{.place = {}, .part = {range.begin, end}});
}

bool HasAllFrozen(const Placement& placement) {
  return IsWhole(placement, [](const ShardPlace& place) { return !place.is_copy; });
}

absl::Status Redistribute(const Channel& channel, const ShardDirectory& directory,
                          const DeviceShards& shards, SlotId id, int layer,
                          std::span<const Want> wants) {
  const int rank = channel.rank();
  std::vector<Piece> pieces;
  for (const Want& want : wants) {
    for (Range left = want.range; left.size() > 0;) {
      const ShardDirectory::Source source = directory.Find(id, layer, left, want.rank);
      const int from = source.place.rank;
      left.begin = source.part.end;
      if (from != rank && want.rank != rank) continue;
      const int64_t offset = source.part.begin - want.range.begin;
      at::Tensor values;
      if (want.rank == rank) values = Slice(want.into, {offset, offset + source.part.size()});
      if (from == rank) {
        MUSTER_ASSIGN_OR_RETURN(const at::Tensor own, Read(shards, source, id, layer));
        values = values.defined() ? values.copy_(own) : own;
      }
      if (from != want.rank) pieces.push_back({from, {want.rank}, values});
    }
  }
  return channel.Move(pieces);
}

}  // namespace muster
