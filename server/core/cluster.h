#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "server/core/context.h"
#include "server/core/job_run.h"
#include "server/core/job_table.h"
#include "server/core/scheduler.h"

namespace muster {

struct NewJob {
  v1::JobSpec spec;  // Resolved.
  std::string uid;
  std::string request_id;
};

// Makes all of the coordinator's decisions: on the workers, the queue of jobs, and who serves what.
// The caller sets the time, makes calls, and then carries out `TakeEffects()`.
//
// What comes from workers and outputs is only recorded, at a cost that does not grow with the
// pool. `Conclude` makes one pass over the pool for any number of such inputs.
class Cluster {
 public:
  Cluster(std::string id, Timeouts timeouts, std::vector<stored::v1::JobRecord> records,
          absl::Time now, FetchRecord fetch = nullptr);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  // Must be called at least several times in each heartbeat time-out. A longer gap is taken for
  // a freeze of the coordinator, for which no worker is to blame.
  void SetTime(absl::Time now);
  // Acts on the inputs since the last time, if there are any. Views may lag until then.
  void Conclude();
  // Calls Conclude, and hands over the effects that the caller must carry out.
  Effects TakeEffects();
  // Drops silent workers, acts on other time-outs, and shelves old jobs. The changes of earlier
  // effects must have been stored.
  void Tick();

  absl::Status OnHello(const protocol::v1::Hello& hello);
  void OnReport(const std::string& worker, const protocol::v1::Report& report);
  void OnDisconnect(const std::string& worker);
  void OnOutputDone(const OutputTask& task, const absl::Status& status);
  // Returns the worker's plan, or nothing if it is not connected. Call it right after TakeEffects.
  std::optional<WorkerPlan> PlanFor(const std::string& worker);

  // Returns the job that an earlier request with this id created, or null if the job would be new.
  absl::StatusOr<const JobRun*> CheckNewJob(const NewJob& job) const;
  absl::StatusOr<const JobRun*> CreateJob(const NewJob& job);
  absl::Status DeleteJob(const std::string& name);
  // Runs one of JobRun's commands, and draws the conclusions.
  absl::Status Steer(const std::string& name, absl::FunctionRef<absl::Status(JobRun&)> command);
  absl::StatusOr<v1::Worker> DrainWorker(const std::string& name);

  absl::StatusOr<const JobRun*> FindJob(const std::string& name) const { return jobs_.Find(name); }
  const JobTable& jobs() const { return jobs_; }
  size_t pool_size() const { return workers_.size(); }
  // Up to `count` workers whose names sort after `after`.
  std::vector<v1::Worker> Workers(const std::string& after, size_t count) const;
  bool IsDraining(const std::string& name) const {
    return workers_.contains(name) && workers_.at(name).draining;
  }
  // Null for a job that ended a while ago, or never was.
  const JobRun* FindLive(const std::string& job_uid) const;

 private:
  JobRun* JobOf(const PoolWorker& worker) const;
  v1::Worker ViewOf(const PoolWorker& worker) const;
  void Drop(const std::string& name, const std::string& cause);
  // Schedules, and advances every live job.
  void Decide();

  std::string id_;
  Context context_;
  // After a start or a freeze, workers have until then to be heard again.
  absl::Time grace_end_;
  absl::Time thaw_time_ = absl::InfinitePast();
  absl::Time last_mismatch_line_ = absl::InfinitePast();
  Pool workers_;
  JobTable jobs_;
  bool has_inputs_ = false;
  int64_t last_plan_ = 0;
};

}  // namespace muster
