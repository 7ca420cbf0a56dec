#include "server/runtime/coordinator.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include <absl/log/absl_log.h>
#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/machine/process.h"
#include "common/observe/logging.h"
#include "common/protocol/job_state.h"
#include "server/output/output_claim.h"

namespace muster {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(40);
// A turn goes over all workers and live jobs. Resting this long for each keeps the turns' share of
// a core the same at any size, while a small cluster is answered at once.
constexpr absl::Duration kRestPerItem = absl::Microseconds(20);

absl::Status StoppingError() { return absl::UnavailableError("the coordinator is stopping"); }

}  // namespace

// A turn's effects, with all that they need from the cluster.
struct Coordinator::Outcome {
  std::vector<stored::v1::JobRecord> saved;
  std::vector<std::string> deleted;
  std::vector<std::pair<std::shared_ptr<WorkerLink>, std::string>> dropped;
  Outbox::Plans plans;
  std::vector<OutputTask> tasks;
  std::vector<LogLine> log;
  std::vector<WorkerLines> worker_lines;
};

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(const std::string& state_dir,
                                                                Timeouts timeouts) {
  MUSTER_ASSIGN_OR_RETURN(auto store, JobStore::Open(state_dir, NewId()));
  MUSTER_ASSIGN_OR_RETURN(auto records, At(state_dir, store->LoadAll()));
  for (const stored::v1::JobRecord& record : records) {
    if (!HasEnded(record.job())) ReclaimOutput(record.job().spec().output(), record.job().uid());
  }
  return std::unique_ptr<Coordinator>(
      new Coordinator(state_dir, std::move(store), std::move(records), timeouts));
}

Coordinator::Coordinator(const std::string& state_dir, std::unique_ptr<JobStore> store,
                         std::vector<stored::v1::JobRecord> records, Timeouts timeouts)
    : histories_(state_dir),
      worker_logs_(state_dir),
      store_(std::move(store)),
      cluster_(store_->id(), timeouts, std::move(records), Now(),
               std::bind_front(&JobStore::Load, store_.get())),
      output_(std::bind_front(&Coordinator::OnOutputDone, this)),
      clock_thread_([this] { RunClock(); }) {
  const absl::MutexLock turn(turn_mutex_);
  const absl::MutexLock lock(mutex_);
  for (const JobRun* run : cluster_.jobs().live())
    rendezvous_.Open(run->job().uid(), run->record().running().number());
}

Coordinator::~Coordinator() { Stop(); }

void Coordinator::Stop() {
  rendezvous_.Stop();
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  for (const auto& link : links_ | std::views::values) link->Close(StoppingError());
  links_.clear();
  changed_.SignalAll();
}

absl::Time Coordinator::Now() const {
  return start_time_ + absl::FromChrono(std::chrono::steady_clock::now() - steady_start_);
}

absl::Status Coordinator::Await(absl::FunctionRef<bool(const Cluster&)> done,
                                const Abandoned& abandoned, absl::Duration limit) {
  const absl::Time deadline = Now() + limit;
  absl::ReleasableMutexLock lock(mutex_);
  while (!done(cluster_)) {
    if (stopping_) return StoppingError();
    if (abandoned()) return absl::CancelledError("the caller left");
    if (Now() >= deadline) return absl::DeadlineExceededError("timed out");
    changed_.WaitWithTimeout(&mutex_, kTick);
  }
  lock.Release();
  Flush();
  return absl::OkStatus();
}

bool Coordinator::IsCurrent(const std::string& worker, const WorkerLink* link) const {
  const auto found = links_.find(worker);
  return found != links_.end() && found->second.get() == link;
}

Cluster& Coordinator::ForInput() {
  turn_wanted_ = true;
  cluster_.SetTime(Now());
  return cluster_;
}

absl::Status Coordinator::Attach(const protocol::v1::Hello& hello,
                                 std::shared_ptr<WorkerLink> link) {
  const absl::MutexLock lock(mutex_);
  if (stopping_) return StoppingError();
  MUSTER_RETURN_IF_ERROR(ForInput().OnHello(hello));
  if (const auto old = std::exchange(links_[hello.name()], std::move(link))) {
    old->Close(absl::AbortedError("a newer session has replaced this one"));
  }
  return absl::OkStatus();
}

void Coordinator::Deliver(const std::string& worker, const WorkerLink* link,
                          const protocol::v1::Report& report) {
  const absl::MutexLock lock(mutex_);
  if (IsCurrent(worker, link)) ForInput().OnReport(worker, report);
}

void Coordinator::Detach(const std::string& worker, const WorkerLink* link) {
  const absl::MutexLock lock(mutex_);
  if (!IsCurrent(worker, link)) return;
  links_.erase(worker);
  ForInput().OnDisconnect(worker);
}

void Coordinator::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  histories_.Record(task);
  absl::ReleasableMutexLock lock(mutex_);
  ForInput().OnOutputDone(task, {status.code(), Printable(status.message())});
  if (!stopping_) return;
  // The clock may have had its last turn.
  lock.Release();
  Flush();
}

void Coordinator::BeginTurn() {
  mutex_.lock();
  cluster_.SetTime(Now());
}

Coordinator::Outcome Coordinator::TakeOutcome() {
  turn_wanted_ = false;
  Effects effects = cluster_.TakeEffects();
  Outcome outcome{.tasks = std::move(effects.tasks),
                  .log = std::move(effects.log),
                  .worker_lines = std::move(effects.worker_lines)};
  for (const std::string& name : effects.changed_jobs) {
    if (const JobRun* run = cluster_.jobs().FindInMemory(name)) {
      outcome.saved.push_back(run->RecordToStore());
    } else {
      outcome.deleted.push_back(name);
    }
  }
  for (const auto& [worker, cause] : effects.dropped_workers) {
    if (const auto link = links_.extract(worker))
      outcome.dropped.emplace_back(link.mapped(), cause);
  }
  for (const std::string& worker : effects.workers_to_plan) {
    const auto link = links_.find(worker);
    std::optional<WorkerPlan> plan = cluster_.PlanFor(worker);
    if (link != links_.end() && plan) outcome.plans.emplace(link->second, *std::move(plan));
  }
  return outcome;
}

void Coordinator::FinishTurn() {
  Outcome outcome = TakeOutcome();
  mutex_.unlock();
  worker_logs_.Append(outcome.worker_lines);
  if (!outcome.saved.empty() || !outcome.deleted.empty()) Store(outcome);
  for (const auto& [link, cause] : outcome.dropped)
    link->Close(absl::AbortedError("this worker was dropped: " + cause));
  outbox_.Post(std::move(outcome.plans));
  for (OutputTask& task : outcome.tasks) output_.Add(std::move(task));
  for (const LogLine& line : outcome.log) LogAbout(line.job, line.message);
}

void Coordinator::Store(const Outcome& outcome) {
  for (const std::string& name : outcome.deleted) {
    histories_.Forget(name);
    worker_logs_.Forget(name);
  }
  if (const absl::Status status = store_->Write(outcome.saved, outcome.deleted); !status.ok()) {
    // Going on would announce what a restart forgets. The workers train on meanwhile.
    ABSL_LOG(ERROR) << "cannot write to --state-dir, so stopping: " << status.message();
    std::_Exit(1);
  }
  for (const stored::v1::JobRecord& record : outcome.saved)
    rendezvous_.Open(record.job().uid(), record.running().number());
  changed_.SignalAll();
}

void Coordinator::RunClock() {
  const auto is_due = [this] {
    mutex_.AssertReaderHeld();
    return turn_wanted_ || stopping_;
  };
  for (bool is_last = false; !is_last;) {
    absl::ReleasableMutexLock turn(turn_mutex_);
    BeginTurn();
    is_last = stopping_;
    cluster_.Tick();
    const size_t items = cluster_.pool_size() + cluster_.jobs().live().size();
    FinishTurn();
    turn.Release();

    const absl::Duration rest = std::min(kRestPerItem * items, kTick);
    absl::SleepFor(rest);
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&is_due), kTick - rest);
  }
}

}  // namespace muster
