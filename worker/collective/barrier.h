#pragma once

#include <atomic>
#include <cstdint>

namespace muster {

// Where a worker's device threads meet. A round ends well for all of them or for none.
class Barrier {
 public:
  explicit Barrier(int threads) : threads_(threads) {}

  // False if a thread has left instead of arriving.
  bool Wait();
  // For a thread that will not arrive again.
  void Leave();

 private:
  static constexpr uint32_t kLeft = 1;
  static constexpr uint32_t kRound = 2;

  const int threads_;
  alignas(64) std::atomic<int> arrived_ = 0;
  // The rounds completed, above the flag that a thread has left.
  alignas(64) std::atomic<uint32_t> state_ = 0;
};

}  // namespace muster
