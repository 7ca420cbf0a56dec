#include "worker/averaging/partition_group.h"

#include <ranges>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"
#include "worker/base/slice.h"

namespace muster {

absl::Status PartitionGroup::Sum(std::span<double> values) const {
  return device_.collective.AllReduce(
      at::from_blob(values.data(), {std::ssize(values)}, at::kDouble), ReduceOp::kSum);
}

absl::Status PartitionGroup::SumMessage(const at::Tensor& message, Range flat,
                                        v1::NumberFormat format, const at::Tensor& residual) {
  const Range own = Locate(flat);
  const at::Tensor on_host = message.cpu();
  if (residual.defined()) {
    Slice(on_host, own).add_(Slice(residual, own));
    Slice(residual, own).zero_();
  }
  MUSTER_RETURN_IF_ERROR(residual.defined() && wire::Rounds(format)
                             ? across_.SumRounded(on_host, flat, format, residual)
                             : across_.Sum(on_host, flat, at::kFloat));
  message.copy_(on_host);
  return absl::OkStatus();
}

absl::Status PartitionGroup::PrepareToFinish(const at::Tensor& message, const PartitionStates& next,
                                             Merger merge) const {
  DeviceShards& shards = *device_.shards;
  const int rank = device_.own_group().rank();
  std::vector<PartitionStates> states(shards.held.size(), next);
  std::vector<Piece> pieces;
  for (size_t index = 0; Shard& shard : shards.held) {
    // A copy gets a vector like each of this device's own.
    const auto move = [&](at::Tensor& values) {
      if (shard.is_copy) {
        values = values.new_empty(values.sizes());
        pieces.push_back({shard.index, {rank}, values});
      } else if (shards.copy_holder >= 0) {
        pieces.push_back({rank, {shards.copy_holder}, values});
      }
    };
    move(shard.gradient = message);
    for (PartitionState& state : states[index++] | std::views::values) {
      for (at::Tensor& slot : state.slots) {
        if (slot.defined()) move(slot);
      }
    }
  }
  if (shards.copy_holder >= 0)
    MUSTER_RETURN_IF_ERROR(Channel(device_.own_group(), device_.device()).Move(pieces));
  shards.finish_round = [&held = shards.held, states = std::move(states),
                         merge = std::move(merge)] {
    for (size_t index = 0; Shard& shard : held) {
      if (merge) merge(shard);
      shard.partitions = states[index++];
      shard.gradient.reset();
    }
  };
  return absl::OkStatus();
}

absl::Status PartitionGroup::Finish() const {
  MUSTER_RETURN_IF_ERROR(device_.collective.MeetLocalDevices());
  // An error ends the process, whose shards would be of no known round.
  // NOLINTNEXTLINE(bugprone-exception-escape)
  [&]() noexcept { std::exchange(device_.shards->finish_round, nullptr)(); }();
  return absl::OkStatus();
}

}  // namespace muster
