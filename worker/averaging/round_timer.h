#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <utility>

#include "muster/v1/job.pb.h"

namespace muster {

// Measures how one worker's time in rounds divides into computing, communicating and waiting.
class RoundTimer {
 public:
  enum Use : uint8_t { kCompute, kCommunicate, kWait, kBytes, kUses };

  // What went before, such as a validation, is not counted.
  void Start() { last_ = Clock::now(); }
  // Counts the time since the last call.
  void Charge(Use use) {
    const Clock::time_point start = std::exchange(last_, Clock::now());
    amounts_[use] += std::chrono::duration<double>(last_ - start).count();
  }

  // Returns the amounts since the last call, to be summed. `bytes_sent` is the transport's count.
  std::array<double, kUses> Take(int64_t bytes_sent) {
    amounts_[kBytes] = static_cast<double>(bytes_sent - std::exchange(bytes_told_, bytes_sent));
    return std::exchange(amounts_, {});
  }

  static void Add(std::span<const double> sum, int workers, v1::Usage& usage) {
    usage.set_bytes_sent(usage.bytes_sent() + static_cast<int64_t>(sum[kBytes]));
    usage.set_compute_seconds(usage.compute_seconds() + sum[kCompute] / workers);
    usage.set_communicate_seconds(usage.communicate_seconds() + sum[kCommunicate] / workers);
    usage.set_wait_seconds(usage.wait_seconds() + sum[kWait] / workers);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point last_;
  std::array<double, kUses> amounts_{};
  int64_t bytes_told_ = 0;
};

}  // namespace muster
