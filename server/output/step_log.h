#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>

#include <absl/status/status.h>

namespace muster {

// A file of JSON lines with at most one line for each step, in rising order. Each line starts
// with {"step":N.
class StepLog {
 public:
  struct Line {
    int64_t step;
    std::string json;
  };

  explicit StepLog(std::string path) : path_(std::move(path)) {}

  // Passes over lines for steps that the file has reached already, so it may be repeated.
  absl::Status Append(std::span<const Line> lines);
  // Removes the lines after `step`, and a torn last line. If it fails, the next call does so.
  absl::Status Rewind(int64_t step);
  // Merges the file's tail into it, if it has one (see common/storage/tail.h).
  absl::Status Settle();

 private:
  static constexpr int64_t kNoCut = std::numeric_limits<int64_t>::max();

  std::string path_;
  // Unset until the file has been looked at, and after an error.
  std::optional<int64_t> last_step_;
  int64_t owed_cut_ = kNoCut;
};

}  // namespace muster
