#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "server/core/context.h"
#include "server/core/job_run.h"

namespace muster {

struct NewJob {
  v1::JobSpec spec;  // Resolved.
  std::string uid;
  std::string request_id;
};

// All of the coordinator's decisions: the pool of workers, the queue of jobs, and who serves what.
// The caller sets the time, makes calls, and then carries out `TakeEffects()`.
class Cluster {
 public:
  Cluster(std::string id, Timeouts timeouts, std::vector<stored::v1::JobRecord> records,
          absl::Time now);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  // Must be called at least several times in each heartbeat time-out. A longer gap is taken for
  // a freeze of the coordinator, for which no worker is to blame.
  void SetTime(absl::Time now);
  Effects TakeEffects();
  // Drops silent workers and acts on other time-outs.
  void Tick();

  absl::Status OnHello(const protocol::v1::Hello& hello);
  void OnReport(const std::string& worker, const protocol::v1::Report& report);
  void OnDisconnect(const std::string& worker);
  void OnOutputDone(const OutputTask& task, const absl::Status& status);
  // Unset if the worker is not connected.
  std::optional<protocol::v1::Plan> PlanFor(const std::string& worker);

  // Returns the job that an earlier request with this id created, or null if the job would be new.
  absl::StatusOr<const JobRun*> CheckNewJob(const NewJob& job) const;
  absl::StatusOr<const JobRun*> CreateJob(const NewJob& job);
  absl::Status DeleteJob(const std::string& name);
  // Runs one of JobRun's commands, and draws the conclusions.
  absl::Status Steer(const std::string& name, absl::FunctionRef<absl::Status(JobRun&)> command);
  absl::StatusOr<v1::Worker> DrainWorker(const std::string& name);

  absl::StatusOr<const JobRun*> FindJob(const std::string& name) const;
  // Up to `count` jobs whose numbers are above `after`, oldest first.
  std::vector<const JobRun*> Jobs(int64_t after, size_t count) const;
  // Up to `count` workers whose names sort after `after`.
  std::vector<v1::Worker> Workers(const std::string& after, size_t count) const;
  bool IsDraining(const std::string& name) const {
    return workers_.contains(name) && workers_.at(name).draining;
  }
  // Null for a job that ended a while ago, or never was.
  const JobRun* FindLive(const std::string& job_uid) const;
  // The generation of this job that may train now, or 0.
  int64_t LiveGeneration(const std::string& job_uid) const;

 private:
  struct Worker {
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

  JobRun& AddJob(stored::v1::JobRecord record);
  JobRun* JobOf(const Worker& worker) const;
  v1::Worker ViewOf(const Worker& worker) const;
  void Drop(const std::string& name, const std::string& cause);
  void Schedule();
  void ReclaimFor(const JobRun& needy);
  void Give(JobRun& run, int count, std::vector<Worker*>& idle);

  std::string id_;
  Context context_;
  // After a start or a freeze, workers have until then to be heard again.
  absl::Time grace_end_;
  absl::Time thaw_time_ = absl::InfinitePast();
  std::map<std::string, Worker> workers_;
  std::map<std::string, std::unique_ptr<JobRun>> jobs_;
  std::map<int64_t, JobRun*> jobs_by_number_;
  // Oldest first. Ended jobs linger until the next call of Schedule.
  std::vector<JobRun*> live_jobs_;
  int64_t last_job_number_ = 0;
  int64_t last_plan_ = 0;
};

}  // namespace muster
