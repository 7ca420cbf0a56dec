#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "worker/base/range.h"
#include "worker/comm/collective.h"
#include "worker/comm/gloo/links.h"

namespace muster {

// Collectives between workers, with one flat CPU tensor each, made of sends and receives. Gloo's
// own collectives take several rounds through a thread pool even for a few bytes. Sums run in
// rank order, so every worker gets the same bits.
class PeerCollectives {
 public:
  // `links` may be null if there is one worker.
  PeerCollectives(std::unique_ptr<Links> links, int worker, int workers)
      : links_(std::move(links)), worker_(worker), workers_(workers) {}

  absl::Status Broadcast(const at::Tensor& values, int root);
  absl::Status Exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) {
    return workers_ == 1 ? absl::OkStatus() : links_->Exchange(sends, receives);
  }
  // Leaves on each worker the reduction of its own range, in place.
  absl::Status ReduceRanges(const at::Tensor& values, std::span<const Range> ranges, ReduceOp op);
  // Copies each worker's own range to all the others.
  absl::Status GatherRanges(const at::Tensor& values, std::span<const Range> ranges);
  // Returns tensors whose reduction, in order, is that over all workers. They are valid until the
  // next call.
  absl::StatusOr<std::vector<at::Tensor>> ReduceInParts(const at::Tensor& values, ReduceOp op);

 private:
  // Begins to collect every worker's version of this worker's range, and returns where they will
  // be once the links have finished. Two can be under way, with different `space`.
  absl::StatusOr<std::vector<at::Tensor>> StartCollecting(const at::Tensor& values,
                                                          std::span<const Range> ranges,
                                                          at::Tensor& space);
  // Peers in an order that differs by worker, so that all do not send to one at once.
  int Peer(int distance) const { return (worker_ + distance) % workers_; }

  std::unique_ptr<Links> links_;
  int worker_;
  int workers_;
  std::array<at::Tensor, 2> spaces_;  // Bytes.
};

}  // namespace muster
