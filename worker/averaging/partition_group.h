#pragma once

#include <functional>
#include <span>

#include "worker/step/cross_group_sum.h"
#include "worker/step/device_context.h"

namespace muster {

// Changes one shard of the shared state by the summed message in its `gradient`. It cannot fail.
using Merger = std::function<void(const Shard&)>;

// One device of a group that trains partitions together. Each such device runs the rounds as a
// worker would, but on its own shard of every vector. This has all that it does with the others.
class PartitionGroup {
 public:
  // The context's collective has all devices of the job, through their hosts.
  explicit PartitionGroup(const DeviceContext* device)
      : device_(*device), across_(&device->collective, device->groups, device->shards->layout) {}

  const DeviceContext& device() const { return device_; }
  // Every device of a group learns the same of a step, so only this one reports it.
  bool leads() const { return device_.own_group().rank() == 0; }
  bool is_in_first_group() const { return device_.collective.rank() < device_.groups.front().end; }
  // Where the device's shard has a range of the flat layout.
  Range Locate(Range flat) const {
    return device_.shards->layout.Within(device_.shards->own().index, flat);
  }
  int64_t bytes_sent() const { return across_.bytes_sent(); }

  // Sums over all devices of the job.
  absl::Status Sum(std::span<double> values) const;
  // Sums a range of the flat layout over the groups. `residual` is undefined unless the message is
  // to be rounded, or has been before.
  absl::Status SumMessage(const at::Tensor& message, Range flat, v1::NumberFormat format,
                          const at::Tensor& residual);

  // Comes before a round's last exchange, and gives the shards and their copies all that they need
  // to end the round by themselves. So if any worker ends it, each of the others can.
  absl::Status PrepareToFinish(const at::Tensor& message, const PartitionStates& next,
                               Merger merge) const;
  // Ends the round on all devices of this worker, or on none.
  absl::Status Finish() const;

 private:
  const DeviceContext& device_;
  CrossGroupSum across_;
};

}  // namespace muster
