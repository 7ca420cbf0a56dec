#pragma once

#include <memory>
#include <span>

#include <ATen/core/Tensor.h>
#include <absl/status/statusor.h>

#include "worker/collective/collective.h"
#include "worker/collective/group_plan.h"

namespace muster {

// Connections from this worker to each of the others. One caller at a time.
class Links {
 public:
  // Its peer is a worker.
  using Message = Transfer;

  virtual ~Links() = default;
  // Begins a batch of transfers. Those between two workers match in order; empty ones are left
  // out. After an error from either call, no transfer is under way.
  virtual absl::Status Start(std::span<const Message> sends, std::span<const Message> receives) = 0;
  // Waits for the oldest batch.
  virtual absl::Status Finish() = 0;

  absl::Status Exchange(std::span<const Message> sends, std::span<const Message> receives) {
    const absl::Status started = Start(sends, receives);
    return started.ok() ? Finish() : started;
  }
};

// Through LibTorch's Gloo. Null for a lone worker.
absl::StatusOr<std::unique_ptr<Links>> ConnectGloo(const GroupPlan& plan);

}  // namespace muster
