#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "muster/protocol/v1/session.pb.h"

namespace muster {

// Tracks how one worker's own time in a job divides among the phases. Its counters cannot say: they
// are part of the training state, so they hold the time of whoever that state came from.
class TimeSplit {
 public:
  static constexpr std::array kPhases = {"data", "forward_backward", "communication", "ordering",
                                         "update"};

  // A number of steps, and the time that they spent in each phase.
  struct Span {
    int64_t steps = 0;
    // In the order of kPhases.
    std::array<double, kPhases.size()> seconds{};

    double Seconds() const;
    // Leaves out the phases that may wait for others.
    double WorkSeconds() const;
  };

  // Takes the seat's reports in order; any may be left out.
  void Observe(const protocol::v1::Report& report);

  // Leaves out the time until each generation's step is first seen to change, since that change
  // may be the arrival of another worker's state.
  const Span& total() const { return total_; }
  // About the last five to ten seconds of this generation's steps.
  Span recent() const;

 private:
  Span total_;
  // The total at the start of the window before this one, and of this one.
  Span older_;
  Span newer_;

  int64_t generation_ = 0;
  std::optional<Span> last_counters_;
  bool counters_are_own_ = false;
};

}  // namespace muster
