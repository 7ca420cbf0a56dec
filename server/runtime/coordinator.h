#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "server/core/cluster.h"
#include "server/http/histories.h"
#include "server/output/output_queue.h"
#include "server/runtime/rendezvous.h"
#include "server/store/job_store.h"

namespace muster {

// The way to one worker. Its methods run under the coordinator's lock, and must not block.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  // A plan that has not left yet may be replaced by a newer one.
  virtual void Send(protocol::v1::Plan plan) = 0;
  virtual void Close(const absl::Status& status) = 0;
};

// Runs the core: owns its lock and its clock, stores each change before anyone hears of it, and
// does the file work on other threads so that a slow disk delays no heartbeat.
class Coordinator {
 public:
  // Whether the caller has stopped waiting.
  using Abandoned = std::function<bool()>;

  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(const std::string& state_dir,
                                                            Timeouts timeouts);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator();

  // Ends all sessions and waits, but leaves the jobs and their seats for the next start.
  void Stop();

  // Calls `use` with the cluster, and returns its result once the effects are stored.
  template <typename Use>
  auto With(Use use) {
    const absl::MutexLock lock(mutex_);
    cluster_.SetTime(Now());
    const absl::Cleanup flush = [this] {
      mutex_.AssertHeld();
      Flush();
    };
    return use(cluster_);
  }

  // Waits until `done` holds. DEADLINE_EXCEEDED after `limit`.
  absl::Status Await(absl::FunctionRef<bool(const Cluster&)> done, const Abandoned& abandoned,
                     absl::Duration limit = absl::InfiniteDuration());

  // The link must be detached before it is destroyed.
  absl::Status Attach(const protocol::v1::Hello& hello, WorkerLink* link);
  void Deliver(const std::string& worker, const WorkerLink* link,
               const protocol::v1::Report& report);
  void Detach(const std::string& worker, const WorkerLink* link);

  absl::Status SetKey(const Rendezvous::Scope& scope, const std::string& key,
                      const std::string& value);
  void GetKey(const Rendezvous::Scope& scope, const std::string& key, Rendezvous::Waiter waiter);

  // It has a lock of its own.
  Histories& histories() { return histories_; }

 private:
  Coordinator(const std::string& state_dir, std::unique_ptr<JobStore> store,
              std::vector<stored::v1::JobRecord> records, Timeouts timeouts);

  // The time of the start plus a steady clock, so that setting the system's clock drops nobody.
  absl::Time Now() const;
  bool IsLive(const Rendezvous::Scope& scope) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsCurrent(const std::string& worker, const WorkerLink* link) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Store(const std::set<std::string>& names) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunClock();
  void OnOutputDone(const OutputTask& task, const absl::Status& status);

  const absl::Time start_time_ = absl::Now();
  const std::chrono::steady_clock::time_point steady_start_ = std::chrono::steady_clock::now();

  Histories histories_;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::unique_ptr<JobStore> store_ ABSL_GUARDED_BY(mutex_);
  Cluster cluster_ ABSL_GUARDED_BY(mutex_);
  Rendezvous rendezvous_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, WorkerLink*> links_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  OutputQueue output_;
  std::jthread clock_thread_;
};

}  // namespace muster
