#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <thread>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "worker/device/backend.h"

namespace muster {

// Makes calls on a further thread of a device, in order. After an error the rest are dropped. It
// does not order them against work that the poster has queued on a GPU.
class CommThread final : public CommQueue {
 public:
  CommThread(const Backend* backend, int device);
  CommThread(const CommThread&) = delete;
  CommThread& operator=(const CommThread&) = delete;
  ~CommThread() override;

  int64_t Post(std::function<absl::Status()> call) override;
  absl::Status Await(int64_t ticket) override;
  absl::Status AwaitAll() override { return Await(posted_); }

 private:
  void Serve();

  const Backend* backend_;
  int device_;
  int64_t posted_ = 0;
  absl::Mutex mutex_;
  std::deque<std::function<absl::Status()>> calls_ ABSL_GUARDED_BY(mutex_);
  int64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  // Last, so that it ends while the rest still exists.
  std::jthread thread_;
};

// The device's own queue if it has one, and otherwise a CommThread.
std::unique_ptr<CommQueue> MakeCommQueue(const Backend& backend, int device,
                                         Collective& collective);

}  // namespace muster
