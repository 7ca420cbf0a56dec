#pragma once

#include <algorithm>
#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>

namespace muster {

// Whether one kind of work on a job's output is failing, and when to try it again.
class OutputFailure {
 public:
  // Takes the outcome of a try. Returns whether it is the first failure in a row.
  bool Record(const absl::Status& status, absl::Time now) {
    const bool begins = !status.ok() && !failing();
    if (begins) since_ = now;
    last_try_ = now;
    error_ = status.message();
    return begins;
  }

  bool failing() const { return !error_.empty(); }
  const std::string& error() const { return error_; }

  // Whether the next try may start. The pause grows with the length of the failure.
  bool MayTry(absl::Time now, absl::Duration least_pause = absl::Seconds(1)) const {
    const absl::Duration pause = std::min((last_try_ - since_) / 4, kLongestPause);
    return !failing() || now - last_try_ >= std::max(pause, least_pause);
  }

 private:
  static constexpr absl::Duration kLongestPause = absl::Seconds(10);

  std::string error_;
  absl::Time since_;
  absl::Time last_try_;
};

}  // namespace muster
