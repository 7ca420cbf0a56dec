#pragma once

#include <nccl.h>

#include <atomic>
#include <functional>
#include <latch>
#include <mutex>
#include <thread>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "worker/comm/barrier.h"

namespace muster {

absl::Status FromNccl(ncclResult_t result);

// What the ranks of one group in one process share. When one of them fails, all end.
class LocalRanks {
 public:
  explicit LocalRanks(int count) : launches_(count) {}

  // The first cause counts.
  void End(const absl::Status& cause);
  bool ended() const { return ended_; }
  // OK until the group has ended.
  absl::Status cause() const;
  // Waits for the others. False if the group has ended, before or meanwhile.
  bool Meet() { return launches_.Wait().ok() && !ended_; }

 private:
  Barrier launches_;
  mutable std::mutex mutex_;
  absl::Status cause_;
  std::atomic<bool> ended_ = false;
};

// One rank's non-blocking communicator. A thread of its own watches it, and aborts it once the
// group has ended. The device's thread could not: behind a kernel that waits for a lost peer, any
// CUDA call may block.
class NcclCommunicator {
 public:
  // `before_abort` is called on the watching thread.
  NcclCommunicator(LocalRanks* ranks, std::function<void()> before_abort)
      : ranks_(*ranks), before_abort_(std::move(before_abort)) {}

  // On the current GPU. Returns when all ranks have connected, or the group has ended.
  void Connect(const ncclUniqueId& id, int rank, int size);
  // Returns once the call's kernel is in its stream, or false if the group has ended. Then nothing
  // more will be put there.
  bool Launch(absl::FunctionRef<ncclResult_t(ncclComm_t)> call);

 private:
  // Ends the group on an error. Returns whether the latest call is still in progress.
  bool Check(ncclResult_t result);
  bool Poll();
  void AwaitCall();
  void Watch(int gpu);

  LocalRanks& ranks_;
  std::function<void()> before_abort_;
  // NCCL allows no call during an abort. Calls hold this, and none starts once the group has ended.
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::latch aborted_{1};
  // Last, so that it ends while the rest still exists. It ends only once the group has.
  std::jthread watcher_;
};

}  // namespace muster
