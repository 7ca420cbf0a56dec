#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "server/core/cluster.h"
#include "server/history/histories.h"
#include "server/history/worker_logs.h"
#include "server/output/output_queue.h"
#include "server/runtime/live_weights.h"
#include "server/runtime/outbox.h"
#include "server/runtime/rendezvous.h"
#include "server/store/job_store.h"

namespace muster {

// Runs the core: owns its lock and its clock, and stores each change before anyone hears of it.
//
// Work goes in turns, one at a time: conclude, store, announce. Only the first part holds the
// core's lock, so that no heartbeat waits for the disk, and all that arrives meanwhile shares the
// next turn.
class Coordinator {
 public:
  // Whether the caller has stopped waiting.
  using Abandoned = std::function<bool()>;

  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(const std::string& state_dir,
                                                            Timeouts timeouts);
  ~Coordinator();

  // Ends all sessions and waits, but leaves the jobs and their seats for the next start.
  void Stop();

  // Takes a turn: calls `use` with the cluster, and returns its result once the effects are stored.
  template <typename Use>
  auto With(Use use) {
    const absl::MutexLock turn(turn_mutex_);
    BeginTurn();
    const absl::Cleanup finish = [this] { FinishTurn(); };
    cluster_.Conclude();
    return use(cluster_);
  }

  // Never waits for the disk, so what `look` sees may not be stored yet. For checking what a worker
  // claims, which it can only have heard after that was stored.
  template <typename Look>
  auto Peek(Look look) {
    const absl::MutexLock lock(mutex_);
    return look(std::as_const(cluster_));
  }

  // Waits until `done` holds. DEADLINE_EXCEEDED after `limit`.
  absl::Status Await(absl::FunctionRef<bool(const Cluster&)> done, const Abandoned& abandoned,
                     absl::Duration limit = absl::InfiniteDuration());

  // These three never wait for the disk either.
  absl::Status Attach(const protocol::v1::Hello& hello, std::shared_ptr<WorkerLink> link);
  void Deliver(const std::string& worker, const WorkerLink* link,
               const protocol::v1::Report& report);
  void Detach(const std::string& worker, const WorkerLink* link);

  // Each of these has a lock of its own, so it may be used outside a turn.
  Rendezvous& rendezvous() { return rendezvous_; }
  Histories& histories() { return histories_; }
  WorkerLogs& worker_logs() { return worker_logs_; }
  LiveWeights& live_weights() { return live_weights_; }

 private:
  struct Outcome;

  Coordinator(const std::string& state_dir, std::unique_ptr<JobStore> store,
              std::vector<stored::v1::JobRecord> records, Timeouts timeouts);

  // The time of the start plus a steady clock, so that setting the system's clock drops nobody.
  absl::Time Now() const;
  bool IsCurrent(const std::string& worker, const WorkerLink* link) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The cluster, for an input that the clock's next turn will act on.
  Cluster& ForInput() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginTurn() ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex_);
  void FinishTurn() ABSL_UNLOCK_FUNCTION(mutex_);
  // An empty turn: all that was true before it is stored after it.
  void Flush() {
    With([](const Cluster& /*cluster*/) {});
  }
  Outcome TakeOutcome() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Store(const Outcome& outcome);
  void RunClock();
  void OnOutputDone(const OutputTask& task, const absl::Status& status);

  const absl::Time start_time_ = absl::Now();
  const std::chrono::steady_clock::time_point steady_start_ = std::chrono::steady_clock::now();

  Histories histories_;
  WorkerLogs worker_logs_;
  Rendezvous rendezvous_;
  LiveWeights live_weights_;
  const std::unique_ptr<JobStore> store_;

  absl::Mutex turn_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  absl::Mutex mutex_;
  absl::CondVar changed_;
  Cluster cluster_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<WorkerLink>> links_ ABSL_GUARDED_BY(mutex_);
  bool turn_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  Outbox outbox_;
  OutputQueue output_;
  std::jthread clock_thread_;
};

}  // namespace muster
