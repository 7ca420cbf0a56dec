#pragma once

#include <memory>
#include <span>

#include <absl/status/statusor.h>

#include "worker/comm/collective.h"
#include "worker/comm/group_plan.h"

namespace muster {

// Connections from this worker to each of the others. One caller at a time.
class Links {
 public:
  // The `peer` of a message is a worker's number, and not a device's rank.
  using Message = Transfer;

  virtual ~Links() = default;
  // Begins a batch of transfers. Those between two workers match in order, and batch for batch;
  // empty ones are left out. After an error from either call, the links are closed.
  virtual absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) = 0;
  // Like Start, for receives that nobody reads after an error.
  virtual absl::Status StartIntoScratch(std::span<const Message> sends,
                                        std::span<const Message> receives) {
    return Start(sends, receives);
  }
  // Waits for the oldest batch.
  virtual absl::Status Finish() = 0;
  // Ends every transfer, and fails those of the peers.
  virtual void Close() = 0;

  absl::Status Exchange(std::span<const Message> sends, std::span<const Message> receives) {
    const absl::Status started = Start(sends, receives);
    return started.ok() ? Finish() : started;
  }
};

// Connects through LibTorch's Gloo, without encryption. Returns null for a lone worker.
absl::StatusOr<std::unique_ptr<Links>> ConnectGloo(const GroupPlan& plan);

}  // namespace muster
