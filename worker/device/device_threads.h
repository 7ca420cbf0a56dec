#pragma once

#include <deque>

#include <absl/functional/function_ref.h>

#include "worker/device/comm_thread.h"

namespace muster {

// A thread for each of a worker's first devices. That of the first device is the caller's own.
class DeviceThreads {
 public:
  DeviceThreads(const Backend* backend, int devices);

  int size() const { return 1 + static_cast<int>(threads_.size()); }

  // Does the work on all devices at once, and waits for their threads; GPUs may still be busy. A
  // device whose work fails calls `on_failure` at once, to end the others' waits for it. Returns
  // the cause, and not the errors of the devices that it took down.
  absl::Status Run(
      absl::FunctionRef<absl::Status(int device)> work,
      absl::FunctionRef<void(int device)> on_failure = [](int /*device*/) {});

 private:
  std::deque<CommThread> threads_;
};

}  // namespace muster
