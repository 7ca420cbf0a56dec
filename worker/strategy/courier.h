#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <thread>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "worker/device/backend.h"

namespace muster {

// Makes a device's collective calls on a thread of its own, in order, while the device computes.
// The device may make calls itself only when none is left here. After an error the rest are
// dropped.
class Courier {
 public:
  Courier(const Backend* backend, int device);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  // Waits for the call that is under way.
  ~Courier();

  // The call sees all that the device has computed so far. Returns its ticket.
  int64_t Post(std::function<absl::Status()> call);
  // Waits for the calls up to this one. Returns the first error of any call.
  absl::Status Await(int64_t ticket);
  absl::Status AwaitAll() { return Await(posted_); }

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

}  // namespace muster
