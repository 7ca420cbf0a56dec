#pragma once

#include <memory>
#include <vector>

#include <absl/functional/function_ref.h>

#include "worker/comm/collective.h"
#include "worker/comm/group_plan.h"

namespace muster {

// Lets a device of an NCCL group make collective calls without waiting: the Queue calls only put
// their work on the current stream. That work always ends, since a failed group is aborted by
// another thread.
class QueuedCalls {
 public:
  virtual ~QueuedCalls() = default;
  // The collective calls that `work` makes are only queued, and only a proof shows their failure.
  virtual absl::Status Queue(absl::FunctionRef<absl::Status()> work) = 0;
  virtual void QueueSum(const at::Tensor& values) = 0;
  // Returns what `proof`, one int64, will be only if every rank has completed all its calls so far.
  virtual int64_t QueueProof(const at::Tensor& proof) = 0;
  // Ends the group after a proof has come out wrong, and returns the cause.
  virtual absl::Status Fail() = 0;
};

// One NCCL rank for each of `gpus`. Calls run on the device's current stream, and return when
// they are complete. Each call first waits for the worker's other devices to make theirs, and
// meanwhile no other thread may use these GPUs. `held` is released once all communicators are
// closed, whether or not they ever connected.
absl::StatusOr<std::unique_ptr<Group>> ConnectNcclGroup(const GroupPlan& plan,
                                                        const std::vector<int>& gpus,
                                                        std::shared_ptr<void> held);

}  // namespace muster
