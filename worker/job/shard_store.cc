#include "worker/job/shard_store.h"

#include <atomic>
#include <ranges>
#include <utility>

#include "common/base/status.h"
#include "worker/base/allocate.h"
#include "worker/job/reshard.h"

namespace muster {
namespace {

// Remembers the latest layer, which many ranks ask for in turn.
LayerReader ReadLayers(const FlatLayout& trained, at::Device device, TensorSource source) {
  return [&trained, device, source = std::move(source), latest = std::pair(SlotId(), -1),
          values = at::Tensor()](SlotId id, int layer) mutable -> absl::StatusOr<at::Tensor> {
    if (latest == std::pair(id, layer)) return values;
    latest.second = -1;
    values.reset();
    const FlatLayout& layout = id.LayoutIn(trained);
    values = AllocateZeros(layout.RangeOf(layer).size(), at::kFloat, device);
    const TensorsByName views = layout.LayerViews(layer, values);
    const bool of_rounds = id.IsOfRounds(trained);
    const TensorSource::Fill& fill = of_rounds     ? source.rounds
                                     : id.slot > 0 ? source.optimizer
                                                   : source.model;
    for (const FlatLayout::Entry& entry : layout.EntriesOf(layer)) {
      MUSTER_RETURN_IF_ERROR(
          fill({id.NamesOf(trained, entry), views.at(layout.NamesOf(entry, 0).front())}));
    }
    latest = {id, layer};
    return values;
  };
}

}  // namespace

std::vector<DeviceShards>& ShardStore::Add(int64_t cut, int shards) {
  const DeviceShards empty{{layout_, shards}, {&layout_->frozen(), shards}};
  return cuts_.try_emplace(cut, backend_->devices().size(), empty).first->second;
}

void ShardStore::KeepOnly(int64_t cut) {
  current_ = cut;
  std::erase_if(cuts_, [&](const auto& entry) { return entry.first != cut; });
  Report();
}

void ShardStore::Report() const {
  Holdings holdings;
  for (const auto& [number, devices] : cuts_) {
    for (int device = 0; device < std::ssize(devices); ++device) {
      for (const Shard& shard : devices[device].held) {
        stored::v1::Holding& holding = *holdings.Add();
        holding.set_cut(number);
        holding.set_shards(devices[device].layout.shards());
        holding.set_shard(shard.index);
        holding.set_device(device);
        holding.set_copy(shard.is_copy);
      }
    }
  }
  report_(std::move(holdings));
}

std::set<int> ShardStore::partitions() const {
  std::set<int> partitions;
  for (const std::vector<DeviceShards>& devices : cuts_ | std::views::values) {
    for (const Shard& shard : devices.front().held) {
      for (const int partition : shard.partitions | std::views::keys) partitions.insert(partition);
    }
  }
  return partitions;
}

void ShardStore::StartFrom(TensorSource source, PartitionStates partitions) {
  cuts_.clear();
  checkpoint_ = source.checkpoint;
  DeviceShards& first = Add(0, /*shards=*/1).front();
  first.held = {{.partitions = std::move(partitions)}};
  first.from_files = ReadLayers(*layout_, backend_->devices()[0], std::move(source));
  KeepOnly(0);
}

void ShardStore::ReadFrozenFrom(TensorSource source) {
  on(0).from_files = ReadLayers(*layout_, backend_->devices()[0], std::move(source));
}

void ShardStore::Begin(int64_t cut, const Placement& placement) {
  for (DeviceShards& device : Add(cut, /*shards=*/1)) device.placement = placement;
  KeepOnly(cut);
}

absl::Status ShardStore::Reshard(int64_t cut, const Topology& topology, OnDevices on_devices) {
  std::atomic<bool> in_place = false;
  MUSTER_RETURN_IF_ERROR(on_devices([&](const DeviceContext& context) -> absl::Status {
    context.shards->finish_round = nullptr;
    // Cut 0 is in files.
    if (current_ == 0) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(in_place, ShardsAreInPlace(context, topology));
    return absl::OkStatus();
  }));
  if (in_place) return absl::OkStatus();

  const std::span<const Range> groups = topology.group_ranks();
  const bool leaves = topology.group() == std::ssize(groups);
  std::vector<DeviceShards>& fresh =
      Add(cut, leaves ? 1 : static_cast<int>(groups[topology.group()].size()));
  const absl::Status received = on_devices([&](const DeviceContext& context) {
    fresh[context.index].placement = topology.WantedShards();
    return ReceiveShards(context, topology, current_ == 0 ? &checkpoint_ : nullptr,
                         fresh[context.index]);
  });
  if (!received.ok()) {
    cuts_.erase(cut);
    return received;
  }
  Report();
  MUSTER_RETURN_IF_ERROR(on_devices([](const DeviceContext& context) {
    context.Enter(Phase::kCommit, context.state.counters().step());
    return context.channel().ShareAll({0}).status();
  }));
  KeepOnly(cut);
  return absl::OkStatus();
}

}  // namespace muster
