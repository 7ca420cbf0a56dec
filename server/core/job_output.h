#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <absl/status/status.h>

#include "server/core/job_journal.h"
#include "server/core/roster.h"

namespace muster {

// Turns what a job's workers report into progress and tasks on its output, and follows those
// tasks. Only reports from a seat reach it, which is what fences off a dropped worker.
class JobOutput {
 public:
  explicit JobOutput(JobJournal* journal) : journal_(journal) {}

  void OnReport(const protocol::v1::Report& report, Seat& seat);
  void OnLogged(const OutputTask::Log& log, const absl::Status& status);
  void OnHandled(const OutputTask::Handle& handle, const absl::Status& status, Roster& roster);

  // Whether the logs are ready for training on from `step`. If not, sees to it.
  bool RewindTo(int64_t step);
  // An error means that the job cannot start.
  absl::Status OnRewound(const OutputTask::Rewind& rewind, const absl::Status& status);
  // Training is about to add to the logs.
  void OnGenerationStarted() { rewound_.reset(); }

  // Returns the request's number.
  int64_t RequestCheckpoint();
  bool checkpoint_wanted() const;
  // Whether the state at `step` is in a checkpoint, or cannot be put in one. If not, sees to it.
  bool SecureState(int64_t step);
  // Whether a checkpoint of that step has failed, and none has been written.
  bool IsUnsaveable(int64_t step) const;
  // Why the latest request failed; empty if it did not.
  const std::string& checkpoint_error() const { return checkpoint_error_; }

  // Whether all that the workers have reported is written down, and no rewind is under way.
  bool caught_up() const { return !rewinding_ && tasks_in_hand_ == 0; }

  int64_t logged_step() const { return logged_step_; }
  // How many have been committed.
  int64_t checkpoints() const { return checkpoints_; }

 private:
  void ObserveProgress(const protocol::v1::Report& report);

  JobJournal* journal_;
  int64_t logged_step_ = 0;
  int64_t checkpoints_ = 0;
  int tasks_in_hand_ = 0;
  bool rewinding_ = false;
  std::optional<int64_t> rewound_;
  std::string checkpoint_error_;
  std::optional<int64_t> unsaveable_step_;
  // Where the current measurement of throughput began.
  stored::v1::Counters rate_start_;
};

}  // namespace muster
