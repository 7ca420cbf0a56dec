#include "worker/job/shard_store.h"

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/job/own_pieces.h"
#include "worker/state/redistribute.h"

namespace muster {
namespace {

// Remembers the latest layer, which many ranks ask for in turn.
LayerReader ReadLayers(const FlatLayout& layout, at::Device device, TensorSource source) {
  return [&layout, device, source = std::move(source), latest = std::pair(-1, -1),
          values = at::Tensor()](int slot, int layer) mutable -> absl::StatusOr<at::Tensor> {
    if (latest == std::pair(slot, layer)) return values;
    latest = {-1, -1};
    values.reset();
    values = AllocateZeros(layout.RangeOf(layer).size(), at::kFloat, device);
    const TensorsByName views = layout.LayerViews(layer, values);
    for (const FlatLayout::Entry& entry : layout.EntriesOf(layer)) {
      const NamedTensor tensor{layout.NamesOf(entry, slot),
                               views.at(layout.NamesOf(entry, 0).front())};
      MUSTER_RETURN_IF_ERROR((slot == 0 ? source.model : source.optimizer)(tensor));
    }
    latest = {slot, layer};
    return values;
  };
}

// Fills a device's new shards from the cut in use. `checkpoint` is null unless that is cut 0.
absl::Status Receive(const DeviceContext& context, int64_t step,
                     const std::optional<FoundCheckpoint>* checkpoint, DeviceShards& fresh) {
  const ShardLayout& layout = *fresh.layout;
  const int rank = context.collective.rank();
  // The step that they were kept for has been applied or given up.
  for (Shard& shard : context.shards->held) shard.gradient.reset();
  for (int shard = 0; shard < layout.shards(); ++shard) {
    if (fresh.placement[shard].contains(rank)) {
      fresh.held.push_back(Shard::Allocate(layout, shard, context.device()));
    }
  }
  if (checkpoint != nullptr) {
    const int loader = *context.shards->placement.front().begin();
    MUSTER_ASSIGN_OR_RETURN(const bool read,
                            ReadOwnPieces(context, loader, *checkpoint, HeldPieces(fresh)));
    if (read) {
      context.Enter(Phase::kReshard, step);
      return absl::OkStatus();
    }
  }
  for (int layer = 0; layer < layout.layers(); ++layer) {
    for (int slot = 0; slot < layout.flat().slots(); ++slot) {
      std::vector<Want> wants;
      for (int shard = 0; shard < layout.shards(); ++shard) {
        const Range owned = layout.Owned(layer, shard);
        for (const int holder : fresh.placement[shard]) {
          Want& want = wants.emplace_back(holder, owned);
          if (holder != rank) continue;
          want.into = Slice(fresh.Find(shard).slots[slot], layout.Locate(layer, shard, owned));
        }
      }
      MUSTER_RETURN_IF_ERROR(Redistribute(context.channel(), *context.shards, slot, layer, wants));
    }
    context.show_activity();
    context.Enter(Phase::kReshard, step);
  }
  return absl::OkStatus();
}

}  // namespace

ShardStore::Cut& ShardStore::Add(int64_t cut, const Placement& placement) {
  return cuts_.try_emplace(cut, layout_, placement, backend_->devices().size()).first->second;
}

void ShardStore::KeepOnly(int64_t cut) {
  current_ = cut;
  std::erase_if(cuts_, [&](const auto& entry) { return entry.first != cut; });
  Report();
}

void ShardStore::Report() const {
  Holdings holdings;
  for (const auto& [number, cut] : cuts_) {
    for (int device = 0; device < std::ssize(cut.devices); ++device) {
      for (const Shard& shard : cut.devices[device].held) {
        stored::v1::Holding& holding = *holdings.Add();
        holding.set_cut(number);
        holding.set_shards(cut.layout.shards());
        holding.set_shard(shard.index);
        holding.set_device(device);
      }
    }
  }
  report_(std::move(holdings));
}

void ShardStore::StartFrom(TensorSource source) {
  cuts_.clear();
  checkpoint_ = source.checkpoint;
  Add(0, Placement(1)).devices[0].held = {
      {.from_files = ReadLayers(*layout_, backend_->devices()[0], std::move(source))}};
  KeepOnly(0);
}

void ShardStore::Begin(int64_t cut, const Placement& placement) {
  for (DeviceShards& device : Add(cut, placement).devices) device.placement = placement;
  KeepOnly(cut);
}

absl::Status ShardStore::Reshard(int64_t cut, const Placement& placement, OnDevices on_devices) {
  // Cut 0 is in files.
  if (current_ != 0 && on(0).placement == placement) return absl::OkStatus();
  Cut& fresh = Add(cut, placement);
  const absl::Status received = on_devices([&](const DeviceContext& context) {
    return Receive(context, context.state.counters().step(), current_ == 0 ? &checkpoint_ : nullptr,
                   fresh.devices[context.index]);
  });
  if (!received.ok()) {
    cuts_.erase(cut);
    return received;
  }
  Report();
  MUSTER_RETURN_IF_ERROR(on_devices([](const DeviceContext& context) {
    context.Enter(Phase::kCommit, context.state.counters().step());
    const at::Tensor nothing = AllocateZeros(1, at::kFloat, context.device());
    return context.collective.AllReduce(nothing, ReduceOp::kSum);
  }));
  KeepOnly(cut);
  return absl::OkStatus();
}

}  // namespace muster
