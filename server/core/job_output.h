#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "server/core/best_validation.h"
#include "server/core/goodput.h"
#include "server/core/job_journal.h"
#include "server/core/placement/roster.h"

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

// Turns what a job's workers report into progress and tasks on its output, follows those tasks,
// and repeats the ones that fail. Only what comes from a seat that counts reaches it, which is what
// fences off a dropped worker.
class JobOutput {
 public:
  explicit JobOutput(JobJournal* journal) : journal_(journal) {}

  void OnReport(const protocol::v1::Report& report, Seat& seat);
  // An error means that the job cannot start.
  absl::Status OnDone(const OutputTask& task, const absl::Status& status, Roster& roster);
  // Repeats what has failed, if it is time to, and checks on the output of an idle job.
  void Retry(bool has_or_wants_workers);

  // Returns whether the logs are ready for training on from `step`. If not, has them cut back.
  bool RewindTo(int64_t step);
  // Training is about to add to the logs.
  void OnGenerationStarted() { rewound_.reset(); }
  // A higher limit has put the result off.
  void OnTrainingGoesOn() { result_ = {}; }

  // Returns the request's number.
  int64_t RequestCheckpoint();
  bool checkpoint_wanted() const;
  // Returns whether the state at `step` is in a checkpoint. If not, asks for one.
  bool SecureState(int64_t step);
  // Why the latest checkpoint failed; empty if it did not.
  const std::string& checkpoint_error() const { return checkpoint_.error(); }

  // Returns whether every checkpoint that lost seats have left is committed, going by a search of
  // the output that began at `since` or later. If not, arranges such a search.
  bool CollectFromLostSeats(absl::Time since);
  bool HasExited(int64_t seat) const { return exited_.contains(seat); }

  // A worker could not write the job's result.
  void OnResultFailed(const std::string& error);
  bool result_failing() const { return result_.failing(); }
  bool MayTryResult() const { return result_.MayTry(journal_->now()); }
  // Publishes the staged result, unless that is under way or has just failed.
  void Publish();

  // What is wrong with the output; empty if nothing is.
  const std::string& error() const;
  bool logs_failing() const { return logs_.failing(); }
  // Whether more steps would make more lines than workers keep.
  bool backlog_is_full() const;
  // Whether all that the workers have reported has had its turn, and no rewind is under way.
  bool caught_up() const { return !rewinding_ && tasks_in_hand_ == 0; }
  // Tells a worker what it may forget, which is nothing while the logs cannot be written.
  void Acknowledge(const Seat& seat, protocol::v1::Assignment& assignment) const;

  // How many checkpoints have been committed.
  int64_t checkpoints() const { return checkpoints_; }

 private:
  void ObserveProgress(const protocol::v1::Report& report);
  void Queue(decltype(OutputTask::work) work);
  void OnFlushed(const OutputTask::Flush& flush);
  void OnLogged(const absl::Status& status);
  void OnCommitted(const protocol::v1::WrittenCheckpoint& written, const absl::Status& status);
  absl::Status OnRewound(const OutputTask::Rewind& rewind, const absl::Status& status);
  void OnCollected(const OutputTask::Collect& collect, const absl::Status& status);
  void OnPublished(const absl::Status& status);

  JobJournal* journal_;
  Goodput goodput_{journal_};
  BestValidation best_{journal_};
  int64_t logged_step_ = 0;
  int64_t checkpoints_ = 0;
  int tasks_in_hand_ = 0;
  bool rewinding_ = false;
  bool flushing_ = false;
  std::optional<int64_t> rewound_;
  absl::Time last_look_ = absl::InfinitePast();

  OutputFailure logs_;
  OutputFailure checkpoint_;
  OutputFailure result_;
  // The job's step when the logs began to fail.
  int64_t backlog_start_ = 0;

  std::set<int64_t> exited_;
  // When the latest look began, and the latest that found nothing to commit.
  absl::Time collection_start_ = absl::InfinitePast();
  absl::Time collected_until_ = absl::InfinitePast();
  // Where the current measurement of throughput began.
  stored::v1::Counters rate_start_;
};

}  // namespace muster
