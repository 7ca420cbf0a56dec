// Collectives over all devices of all workers. Ranks run over the first worker's devices, then
// the second's, and so on.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

namespace muster {

enum class ReduceOp : uint8_t { kSum, kProduct, kMin, kMax };

// A tensor to send to the rank `peer`, or to receive from it.
struct Transfer {
  int peer;
  // The tensor must be contiguous.
  at::Tensor values;
};

// One device's end of a group, for one thread at a time. Every device makes the same calls
// in the same order, with contiguous tensors of one size and type. All ranks get the same bits.
// After an error the outputs are garbage and the group must be discarded.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Devices that share memory may pass the same tensor.
  virtual absl::Status Broadcast(const at::Tensor& values, int root) = 0;
  // Changes `values` on the root only.
  virtual absl::Status Reduce(const at::Tensor& values, ReduceOp op, int root) = 0;
  virtual absl::Status AllReduce(const at::Tensor& values, ReduceOp op) = 0;
  // `all` holds size() times as many elements as `own`, in rank order.
  virtual absl::Status AllGather(const at::Tensor& own, const at::Tensor& all) = 0;
  // Leaves garbage in `all`, of which `own` may be this rank's block.
  virtual absl::Status ReduceScatter(const at::Tensor& all, const at::Tensor& own, ReduceOp op) = 0;
  // Sends and receives of any sizes, also to this rank itself. Those between two ranks match in
  // order.
  virtual absl::Status Exchange(std::span<const Transfer> sends,
                                std::span<const Transfer> receives) = 0;

  // An all-reduce that leaves its last additions to the caller, to be fused into the caller's own
  // pass: the sum is that of the returned tensors, in order. They and `values` belong to the group
  // until this device has called MeetLocalDevices. Devices that share memory all succeed or all
  // fail.
  virtual absl::StatusOr<std::vector<at::Tensor>> SumInParts(const at::Tensor& values) = 0;
  // Waits for the other devices of this worker. An abort does not interrupt it.
  virtual absl::Status MeetLocalDevices() = 0;

  // Says that this device will make no more calls, and fails those that would wait for it in
  // this worker.
  virtual void Leave() = 0;
};

// One worker's share of a group.
class Group {
 public:
  virtual ~Group() = default;
  virtual Collective& device(int index) = 0;
};

}  // namespace muster
