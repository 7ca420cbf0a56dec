// What the core needs from the world and asks of it. The core itself has no clock, thread, file
// or socket.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <absl/time/time.h>

#include "common/protocol/job_place.h"
#include "muster/protocol/v1/session.pb.h"

namespace muster {

struct Timeouts {
  // A worker that is silent for this long is dropped.
  absl::Duration heartbeat = absl::Seconds(5);
  // A group that does no work for this long is aborted, and whoever then fails to stop is dropped.
  absl::Duration stall = absl::Minutes(5);
  // A job waits this long for dropped workers without which it would go back to a checkpoint.
  absl::Duration rejoin = absl::Minutes(1);
};

// Work on a job's `output`. Tasks run one at a time, in order, and each may run more than once.
// Lines and rewinds that fail are kept, so a later task that logs succeeds only if they have too.
struct OutputTask {
  // Forgets the lines and checkpoints after `step`, from which training will go on. The first
  // time, it clears an earlier run.
  struct Rewind {
    int64_t step;
    bool first;
  };
  struct Log {
    std::vector<protocol::v1::StepMetrics> metrics;
  };
  // Makes a deleted output again, and tries again what it has refused of the tasks that only log.
  struct Flush {
    // A checkpoint's folder to look for, if any.
    std::string checkpoint;
    // Filled in by whoever runs the task.
    bool checkpoint_is_gone = false;
  };
  // Looks for what lost workers have left in the output, and fills in its other fields.
  struct Collect {
    std::vector<int64_t> seats;
    // Those of `seats` whose processes have ended.
    std::set<int64_t> exited;
    // For each unconfirmed checkpoint, oldest first: what its worker would have reported.
    std::vector<protocol::v1::Report> reports;
  };
  // Writes down a note: logs a validation, or commits a checkpoint.
  struct Handle {
    int64_t seat;
    protocol::v1::Note note;
    std::string worker;
  };
  // Makes the result that a worker has staged in `folder` the job's result.
  struct Publish {
    std::string folder;
    v1::Job job;
  };
  // Removes what an ended job has left unfinished.
  struct Close {
    // A lost worker's unconfirmed checkpoint may be the newest.
    bool keep_unconfirmed = false;
  };

  std::string job_uid;
  v1::JobSpec spec;
  std::variant<Rewind, Log, Flush, Collect, Handle, Publish, Close> work;
  absl::Time job_create_time;
  // Filled in by whoever runs the task: a failure that holds nothing up.
  std::string notice;
};

// A plan in two parts, so that a generation's list of members is encoded once and not for each.
struct WorkerPlan {
  protocol::v1::Plan own;
  // Null, or an encoded plan with the rest. Sent after `own`, it is merged by the parser.
  std::shared_ptr<const std::string> shared;
};

struct LogLine {
  std::string message;
  JobPlace job;
};

// Lines that a worker has logged about its job.
struct WorkerLines {
  std::string job_name;
  std::string job_uid;
  std::string worker;
  int64_t seat;
  std::vector<protocol::v1::LoggedLine> lines;
};

// What the core asks its caller to do. The caller must keep to the order of the fields, so that
// nothing is announced before it is stored.
struct Effects {
  std::vector<WorkerLines> worker_lines;
  // Jobs to store, or to delete if they no longer exist.
  std::set<std::string> changed_jobs;
  // Workers whose sessions are over, and why.
  std::vector<std::pair<std::string, std::string>> dropped_workers;
  std::set<std::string> workers_to_plan;
  std::vector<OutputTask> tasks;
  std::vector<LogLine> log;
};

// What all parts of the core share: the time-outs, the present time and the effects so far.
struct Context {
  Timeouts timeouts;
  absl::Time now;
  Effects effects;
};

}  // namespace muster
