#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>
#include <absl/time/clock.h>

#include "server/core/context.h"

namespace muster {

// Runs each job's tasks in order, off the caller's thread. Jobs on disks share one thread. A job in
// an object store has its own, so that a slow server holds up no other job.
class OutputQueue {
 public:
  // Called for each task, on its thread and with no lock held. It may add tasks.
  using Done = std::function<void(const OutputTask&, const absl::Status&)>;

  explicit OutputQueue(Done done) : done_(std::move(done)) {}
  // Finishes the tasks, except those of a job whose object store fails.
  ~OutputQueue();

  void Add(OutputTask task);

 private:
  // The tasks that wait for one thread.
  struct Line {
    bool in_object_store = false;
    std::deque<OutputTask> tasks;
    // The time and the step of the last log lines that were taken.
    absl::Time log_time = absl::InfinitePast();
    int64_t log_step = 0;
  };

  void Serve(const std::string& key, Line& line);
  // Takes one task, or several that only log. Returns none if the thread is to end.
  std::vector<OutputTask> Take(Line& line) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Done done_;
  const absl::Time start_time_ = absl::Now();
  absl::Mutex mutex_;
  // Each has a thread. By job uid, or "" for the disks.
  std::map<std::string, Line> lines_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster
