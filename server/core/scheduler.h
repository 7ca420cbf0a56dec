// Which job gets which worker.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include "server/core/job_run.h"

namespace muster {

// What the coordinator knows of one worker, whether or not it serves a job.
struct PoolWorker {
  protocol::v1::Hello hello;
  absl::Time session_start;
  absl::Time last_heard;
  // False from a restart until it reattaches.
  bool connected = false;
  // Whether it has let go of every job.
  bool free = false;
  bool draining = false;
  int64_t last_report = 0;
  // Counts only while that job has a seat for it.
  std::string job;
};

// All workers, by name.
using Pool = std::map<std::string, PoolWorker>;

// Gives seats to idle workers, and tells each queued job its place. Within each priority, from the
// highest, jobs that hold workers but too few come first, and then queued jobs from the oldest.
// Growth comes last. `jobs` has the oldest first.
void Schedule(std::span<JobRun* const> jobs, Pool& pool,
              absl::FunctionRef<bool(const PoolWorker&)> is_idle);

}  // namespace muster
