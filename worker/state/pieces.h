#pragma once

#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>
#include <google/protobuf/message_lite.h>

#include "worker/comm/collective.h"
#include "worker/comm/transport.h"

namespace muster {

// A stretch of one slot, or one of the model's other tensors, on its way between ranks.
struct Piece {
  int from;
  // Never includes `from`.
  std::vector<int> to;
  // Contiguous, and of one size on all ranks. It is read on `from`, and written on those in `to`.
  // If there are several of those, it may be written on any other rank too.
  at::Tensor values;
};

// The one way in which state moves between ranks: to heal, to reshard, to hand partitions over, to
// gather a checkpoint and to spread one. All ranks make the same calls. After an error, what was to
// be received is garbage.
class Channel {
 public:
  // Between the devices of a group. A rank may leave out a piece that goes from one other rank to
  // another.
  Channel(Collective& collective, at::Device device)
      : collective_(&collective),
        device_(device),
        rank_(collective.rank()),
        size_(collective.size()) {}
  // Between groups, through the hosts of their workers.
  Channel(Transport& transport, int rank, int size)
      : transport_(&transport), rank_(rank), size_(size) {}

  int rank() const { return rank_; }
  // Where the bytes must be to travel.
  at::Device device() const { return device_; }

  // The pieces may be in the host's memory or in a device's.
  absl::Status Move(std::span<const Piece> pieces) const;
  // These two give every rank what `from` has.
  absl::Status Share(void* bytes, size_t size, int from) const;
  absl::Status Share(google::protobuf::MessageLite& message, int from) const;
  // Returns the numbers of all devices of a group, in rank order.
  absl::StatusOr<std::vector<int64_t>> ShareAll(const std::vector<int64_t>& own) const;

 private:
  Collective* collective_ = nullptr;
  Transport* transport_ = nullptr;
  at::Device device_ = at::kCPU;
  int rank_;
  int size_;
};

}  // namespace muster
