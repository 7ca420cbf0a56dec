#pragma once

#include <atomic>
#include <cstdint>

#include <absl/status/status.h>

namespace muster {

// Lets a worker's device threads wait for each other. A wait succeeds for all of them or for none.
class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  // CANCELLED if a thread has left instead of arriving.
  absl::Status Wait() {
    return AllArrive() ? absl::OkStatus()
                       : absl::CancelledError("another device of this worker stopped");
  }
  // Says that the calling thread will not arrive again, which fails the others' waits.
  void Leave();

 private:
  bool AllArrive();

  static constexpr uint32_t kLeft = 1;
  static constexpr uint32_t kRound = 2;

  const int threads_;
  alignas(64) std::atomic<int> arrived_ = 0;
  // The rounds completed, above the flag that a thread has left.
  alignas(64) std::atomic<uint32_t> state_ = 0;
};

}  // namespace muster
