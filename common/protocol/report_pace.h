#pragma once

#include <algorithm>

#include <absl/time/time.h>

namespace muster {

// The longest that a worker with no news waits before it reports again. `peers` is 0 unless it
// trains, and otherwise the size of its group, or 1 for the first worker, whose lines are the log.
// So the others of a large group share a thousand reports a second, as far as heartbeats allow.
inline absl::Duration ReportInterval(absl::Duration heartbeat_timeout, int peers) {
  constexpr int kHeartbeatsPerTimeout = 8;
  constexpr absl::Duration kShortest = absl::Milliseconds(100);
  constexpr absl::Duration kLongest = absl::Seconds(1);
  const absl::Duration wanted =
      peers == 0 ? kLongest : std::clamp(absl::Milliseconds(peers), kShortest, kLongest);
  return std::min(wanted, heartbeat_timeout / kHeartbeatsPerTimeout);
}

}  // namespace muster
