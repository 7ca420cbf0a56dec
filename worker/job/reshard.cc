#include "worker/job/reshard.h"

#include <algorithm>
#include <vector>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/job/own_pieces.h"

namespace muster {
namespace {

// A slot, and the groups that are to have it.
struct SlotToMove {
  SlotId id;
  Range groups;
};

std::vector<SlotToMove> SlotsToMove(const TrainingState& state, const Topology& topology,
                                    const PartitionStates& partitions) {
  const Range all{0, std::ssize(topology.group_ranks())};
  std::vector<SlotToMove> slots = {{{SlotId::kFrozen}, all}};
  // The others are still zero.
  for (int slot = 0; slot < (state.counters().step() > 0 ? state.layout().slots() : 1); ++slot) {
    if (state.IsInUse(slot, state.counters())) slots.push_back({{slot}, all});
  }
  for (int group = 0; group < all.end; ++group) {
    for (const int partition : topology.PartitionsOf(group)) {
      for (int slot = 0; slot < PartitionState::kSlots && partitions.contains(partition); ++slot) {
        if (partitions.at(partition).slots[slot].defined())
          slots.push_back({{slot, partition}, {group, group + 1}});
      }
    }
  }
  return slots;
}

void AllocateShards(const DeviceContext& context, const Topology& topology,
                    std::span<const SlotToMove> slots, const PartitionStates& partitions,
                    DeviceShards& fresh) {
  const int rank = context.collective.rank();
  for (const bool copies : {false, true}) {
    for (const ShardPlace& place : fresh.placement) {
      if (place.rank != rank || place.is_copy != copies) continue;
      fresh.held.push_back({.index = place.shard,
                            .is_copy = copies,
                            .slots = AllocateSlots(fresh.layout.flat().slots(), fresh.layout.size(),
                                                   context.device())});
    }
  }
  if (fresh.held.empty()) return;
  fresh.own().frozen = AllocateZeros(fresh.frozen_layout.size(), at::kFloat, context.device());
  for (const auto& [id, groups] : slots) {
    if (id.partition == SlotId::kShared || groups.begin != topology.group()) continue;
    for (Shard& shard : fresh.held) {
      shard[id] = AllocateZeros(
          fresh.layout.size(), at::kFloat,
          id.slot == PartitionState::kResidual ? at::Device(at::kCPU) : context.device());
      shard.partitions[id.partition].updates = partitions.at(id.partition).updates;
    }
  }
  const Range group = topology.group_ranks()[topology.group()];
  for (const ShardPlace& place : fresh.placement) {
    const bool is_in_group = place.rank >= group.begin && place.rank < group.end;
    if (is_in_group && place.is_copy && place.shard == fresh.own().index) {
      fresh.copy_holder = static_cast<int>(place.rank - group.begin);
    }
  }
}

// Takes the copies from the new shards, so that nothing crosses from group to group twice.
absl::Status FillCopies(const DeviceContext& context, const Topology& topology, SlotId id,
                        const DeviceShards& fresh) {
  std::vector<Piece> pieces;
  const int rank = context.collective.rank();
  for (const Shard& shard : fresh.held) {
    const at::Tensor values = shard.Find(id);
    const auto first = static_cast<int>(topology.group_ranks()[topology.group()].begin);
    if (!values.defined() || id.slot == SlotId::kFrozen) continue;
    if (shard.is_copy) {
      pieces.push_back({first + shard.index, {rank}, values});
    } else if (fresh.copy_holder >= 0) {
      pieces.push_back({rank, {first + fresh.copy_holder}, values});
    }
  }
  return context.channel().Move(pieces);
}

// A lone group takes its copies from the old shards, of which a member has much already.
void WantCopies(int rank, SlotId id, int layer, const ShardLayout& layout, DeviceShards& fresh,
                std::vector<Want>& wants) {
  for (const ShardPlace& place : fresh.placement) {
    if (!place.is_copy || id.slot == SlotId::kFrozen) continue;
    Want& want = wants.emplace_back(place.rank, layout.Owned(layer, place.shard));
    if (place.rank != rank) continue;
    Shard& copy = *std::ranges::find(fresh.held, place.shard, &Shard::index);
    want.into = Slice(copy[id], layout.Locate(layer, place.shard, want.range));
  }
}

}  // namespace

absl::StatusOr<bool> ShardsAreInPlace(const DeviceContext& context, const Topology& topology) {
  if (context.shards->placement != topology.WantedShards()) return false;
  MUSTER_ASSIGN_OR_RETURN(const ShardDirectory directory, context.FindShards());
  for (int group = 0; group < std::ssize(topology.group_ranks()); ++group) {
    const Range ranks = topology.group_ranks()[group];
    for (int rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
      for (int partition = 0; partition < context.partitions(); ++partition) {
        const bool wanted = directory.partitions().contains(partition) &&
                            std::ranges::count(topology.PartitionsOf(group), partition) > 0;
        if (directory.Holds(rank, partition) != wanted) return false;
      }
    }
  }
  return true;
}

absl::Status ReceiveShards(const DeviceContext& context, const Topology& topology,
                           const std::optional<FoundCheckpoint>* checkpoint, DeviceShards& fresh) {
  MUSTER_ASSIGN_OR_RETURN(const ShardDirectory directory, context.FindShards());
  const std::vector<SlotToMove> slots =
      SlotsToMove(context.state, topology, directory.partitions());
  // The step that they were kept for has been applied or given up.
  for (Shard& shard : context.shards->held) shard.gradient.reset();
  AllocateShards(context, topology, slots, directory.partitions(), fresh);
  if (checkpoint != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(
        const bool read, ReadOwnPieces(context, context.shards->placement.front().rank, *checkpoint,
                                       HeldPieces(context.state, fresh)));
    if (read) {
      context.Enter(Phase::kReshard, context.state.counters().step());
      return absl::OkStatus();
    }
  }

  const FlatLayout& flat = fresh.layout.flat();
  const bool is_lone_group = topology.group_ranks().size() == 1;
  std::map<std::pair<const FlatLayout*, int64_t>, ShardLayout> layouts;
  for (int layer = 0; layer < fresh.layout.layers(); ++layer) {
    for (const auto& [id, groups] : slots) {
      const FlatLayout* whole = &id.LayoutIn(flat);
      if (whole->RangeOf(layer).size() == 0) continue;
      std::vector<Want> wants;
      for (const Range ranks : Part(topology.group_ranks(), groups)) {
        const auto shards = static_cast<int>(ranks.size());
        const ShardLayout& layout =
            layouts.try_emplace({whole, shards}, whole, shards).first->second;
        for (int shard = 0; shard < shards; ++shard) {
          Want& want = wants.emplace_back(ranks.begin + shard, layout.Owned(layer, shard));
          if (want.rank != context.collective.rank()) continue;
          want.into = Slice(fresh.own()[id], layout.Locate(layer, shard, want.range));
        }
        if (is_lone_group) WantCopies(context.collective.rank(), id, layer, layout, fresh, wants);
      }
      MUSTER_RETURN_IF_ERROR(
          Redistribute(context.channel(), directory, *context.shards, id, layer, wants));
    }
    context.show_activity();
    context.Enter(Phase::kReshard, context.state.counters().step());
  }
  if (is_lone_group || std::ranges::none_of(fresh.placement, &ShardPlace::is_copy)) {
    return absl::OkStatus();
  }
  for (const SlotToMove& slot : slots) {
    MUSTER_RETURN_IF_ERROR(FillCopies(context, topology, slot.id, fresh));
    context.show_activity();
  }
  return absl::OkStatus();
}

}  // namespace muster
