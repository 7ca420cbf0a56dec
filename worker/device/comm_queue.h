#pragma once

#include <cstdint>
#include <functional>

#include <absl/status/status.h>

namespace muster {

// Runs a device's collective calls in order while the device computes. It is for the device's own
// thread, which may call the collective itself only when no call is left here. After an error the
// remaining calls have no effect or leave garbage. The destructor waits for what is under way.
class CommQueue {
 public:
  virtual ~CommQueue() = default;

  // The call sees all that the device has computed so far. It must not read its results on the
  // host, since they may still be queued. Returns its ticket, which is positive.
  virtual int64_t Post(std::function<absl::Status()> call) = 0;
  // Waits for the calls up to this one. Returns the first error of any call.
  virtual absl::Status Await(int64_t ticket) = 0;
  virtual absl::Status AwaitAll() = 0;
};

}  // namespace muster
