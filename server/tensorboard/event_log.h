#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/protocol/v1/session.pb.h"

namespace muster {

// The paths of the event files that Muster has written in `output`, oldest first.
absl::StatusOr<std::vector<std::string>> EventFiles(const std::string& output);

// A job's TensorBoard event files. They only ever grow, so a running TensorBoard can follow them.
// What one call cannot write, the next does.
class EventLog {
 public:
  EventLog(std::string output, std::string job_uid)
      : output_(std::move(output)), job_uid_(std::move(job_uid)) {}

  // Both pass over steps that the log has reached already.
  absl::Status Append(std::span<const protocol::v1::StepMetrics> lines);
  absl::Status Append(std::span<const v1::Validation> validations);
  // Has TensorBoard forget the steps after `step`.
  absl::Status Rewind(int64_t step);
  absl::Status Flush();

 private:
  // Where the log ends.
  struct End {
    // The number of the newest file; 0 if there is none.
    int64_t number = 0;
    // The size of that file; 0 if nothing may be added to it.
    int64_t bytes = 0;
    int64_t training_step = 0;
    int64_t validation_step = 0;

    void Rewind(int64_t step);
  };

  absl::Status Open();
  absl::StatusOr<End> FindEnd() const;
  std::string PathOf(int64_t number) const;

  std::string output_;
  std::string job_uid_;
  // Unset until the files have been looked at. Its steps count the unwritten records.
  std::optional<End> end_;
  std::optional<int64_t> owed_rewind_;
  std::string unwritten_;
};

}  // namespace muster
