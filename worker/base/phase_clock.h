#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include "muster/v1/job.pb.h"

namespace muster {

// Measures where one thread's time goes. Each moment counts for the innermost phase, or for none.
class PhaseClock {
 public:
  enum Phase : uint8_t { kData, kForwardBackward, kCommunication, kOrdering, kUpdate, kNone };

  // Counts the time for `phase` while it lives, and then returns to the outer phase.
  class [[nodiscard]] Scope {
   public:
    Scope(PhaseClock& clock, Phase phase) : clock_(clock), outer_(clock.Switch(phase)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { clock_.Switch(outer_); }

   private:
    PhaseClock& clock_;
    Phase outer_;
  };

  // Returns the phase that ends.
  Phase Switch(Phase phase) {
    const Clock::time_point start = std::exchange(since_, Clock::now());
    seconds_[phase_] += std::chrono::duration<double>(since_ - start).count();
    return std::exchange(phase_, phase);
  }

  // Moves time to another phase, for a device that spent it otherwise than its host did.
  void Reassign(Phase from, Phase to, double seconds) {
    Switch(phase_);
    seconds = std::min(seconds, seconds_[from]);
    seconds_[from] -= seconds;
    seconds_[to] += seconds;
  }

  // Adds what has gathered since the last call.
  void MoveTo(v1::PhaseSeconds& total) {
    const auto seconds = std::exchange(seconds_, {});
    total.set_data(total.data() + seconds[kData]);
    total.set_forward_backward(total.forward_backward() + seconds[kForwardBackward]);
    total.set_communication(total.communication() + seconds[kCommunication]);
    total.set_ordering(total.ordering() + seconds[kOrdering]);
    total.set_update(total.update() + seconds[kUpdate]);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Phase phase_ = kNone;
  Clock::time_point since_;
  std::array<double, kNone + 1> seconds_{};
};

}  // namespace muster
