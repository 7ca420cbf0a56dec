#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <absl/base/log_severity.h>
#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include "common/protocol/job_place.h"
#include "common/protocol/time_split.h"
#include "muster/protocol/v1/session.pb.h"

namespace muster {

// All that passes between the agent, which talks to the coordinator, and the threads that train.
// Neither side ever waits for the other, so training goes on while the coordinator is away.
class Mailbox {
 public:
  // How much of the outbox a session has sent.
  struct Cursor {
    int64_t session = 0;
    int64_t note = 0;
    int64_t step = 0;
    int64_t line = 0;
  };

  struct Summary {
    JobPlace job;
    protocol::v1::Report::Phase phase;
    TimeSplit::Span time;
    bool in_contact;
    bool draining;
  };

  // Returns what the worker's metrics and log lines show.
  Summary Summarize();
  // Keeps a line of the log for the coordinator, if the worker has a job. Any thread may call it.
  void PostLogLine(absl::Time time, absl::LogSeverity severity, std::string_view text);

  // The agent calls the following methods.
  // Replaces the assignment; null takes it away. Aborts a generation that it no longer names.
  void Deliver(const protocol::v1::Assignment* assignment);
  protocol::v1::Report NextReport(Cursor& cursor);
  // Returns early if there is something that the coordinator should hear at once.
  void AwaitNews(absl::Duration limit);
  void Nudge();
  void Drain();
  void set_in_contact(bool in_contact);
  bool in_contact() const { return in_contact_; }
  // Whether the worker drains with no coordinator to release it, and has nothing left to save.
  bool MayExit() const;
  // Ends the current generation without waiting for a step boundary.
  void AbortGeneration();
  // Rises with any work done, which includes waiting for a write.
  int64_t activity() const;
  protocol::v1::Report::Phase phase() const;

  // The thread that serves jobs calls the following methods.
  // Waits for an assignment that `wanted` accepts, or until `limit`. It has no job if the worker
  // should be free.
  protocol::v1::Assignment AwaitAssignment(
      absl::FunctionRef<bool(const protocol::v1::Assignment&)> wanted,
      absl::Duration limit = absl::InfiniteDuration());
  // Whether it should save its state by itself, and then call AllowExit. `wanted` may ask this.
  bool must_save_alone() const { return draining_ && !in_contact_ && !exit_allowed_; }
  void AllowExit();
  // Starts the report and the outbox afresh, for the seat of `assignment`.
  void TakeSeat(const protocol::v1::Assignment& assignment);
  // Changes the report, and has it sent at once.
  void Announce(absl::FunctionRef<void(protocol::v1::Report&)> change);
  // Returns the token that aborts this generation.
  std::stop_token BeginGeneration(int64_t number, bool first_worker);

  // The threads that train or write checkpoints call the following methods.
  bool stop_wanted() const { return stop_ || draining_; }
  bool draining() const { return draining_; }
  int64_t checkpoint_request() const { return checkpoint_request_; }
  int64_t weights_request() const { return weights_request_; }
  // The step of the job's newest committed checkpoint, as far as this worker has heard.
  int64_t checkpoint_step() const;
  // Whether more checkpoints would only pile up, with nobody to commit them in time.
  bool CheckpointsPileUp() const;
  // Without a coordinator, takes back the notes of checkpoints that newer ones have made needless,
  // and returns their folders.
  std::vector<std::string> WithdrawOldCheckpoints();
  // The metrics and validations up to `step` that the coordinator may not have written down.
  protocol::v1::Report Backlog(int64_t step) const;
  void PostCounters(const stored::v1::Counters& counters);
  void PostActivity() { ++activity_; }
  void PostMetrics(const protocol::v1::StepMetrics& metrics);
  void PostNote(protocol::v1::Note note);
  void PostNotice(int64_t step, const std::string& text);
  // Sends the notes at once. Returns when the coordinator has handled them or taken the seat away,
  // and at the latest after `limit`.
  void AwaitNotesHandled(absl::Duration limit);

 private:
  using StepTime = std::chrono::steady_clock::time_point;

  bool IsCurrentSeat() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Brings what the training threads see in line with the assignment.
  void Apply() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  protocol::v1::Assignment assignment_ ABSL_GUARDED_BY(mutex_);
  protocol::v1::Report report_ ABSL_GUARDED_BY(mutex_);
  std::string job_name_ ABSL_GUARDED_BY(mutex_);
  TimeSplit time_split_ ABSL_GUARDED_BY(mutex_);
  std::deque<protocol::v1::Note> notes_ ABSL_GUARDED_BY(mutex_);
  std::deque<protocol::v1::StepMetrics> metrics_ ABSL_GUARDED_BY(mutex_);
  std::deque<protocol::v1::LoggedLine> log_ ABSL_GUARDED_BY(mutex_);
  // When this seat's first step began, and its latest ended.
  std::optional<StepTime> first_step_time_ ABSL_GUARDED_BY(mutex_);
  StepTime last_step_time_ ABSL_GUARDED_BY(mutex_);
  std::stop_source abort_ ABSL_GUARDED_BY(mutex_);
  // Counts the seats taken, to tell a cursor that is from an earlier one.
  int64_t session_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t last_note_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t last_report_ ABSL_GUARDED_BY(mutex_) = 0;
  bool first_worker_ ABSL_GUARDED_BY(mutex_) = false;
  bool in_object_store_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_sites_ ABSL_GUARDED_BY(mutex_) = false;
  bool news_ ABSL_GUARDED_BY(mutex_) = false;

  std::atomic<bool> stop_ = false;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> in_contact_ = false;
  std::atomic<int64_t> checkpoint_request_ = 0;
  std::atomic<int64_t> weights_request_ = 0;
  std::atomic<bool> exit_allowed_ = false;
  std::atomic<int64_t> activity_ = 0;
};

}  // namespace muster
