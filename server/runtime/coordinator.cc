#include "server/runtime/coordinator.h"

#include <cstdlib>
#include <ranges>

#include <absl/log/absl_log.h>

#include "common/job_state.h"
#include "common/logging/logging.h"
#include "common/process.h"
#include "common/status.h"
#include "common/text.h"
#include "server/output/output_claim.h"

namespace muster {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(40);

absl::Status StoppingError() { return absl::UnavailableError("the coordinator is stopping"); }

}  // namespace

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
      store_(std::move(store)),
      cluster_(store_->id(), timeouts, std::move(records), Now()),
      output_(std::bind_front(&Coordinator::OnOutputDone, this)),
      clock_thread_([this] { RunClock(); }) {}

Coordinator::~Coordinator() { Stop(); }

void Coordinator::Stop() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  for (WorkerLink* link : links_ | std::views::values) link->Close(StoppingError());
  links_.clear();
  rendezvous_.Sweep([](const Rendezvous::Scope& /*scope*/) { return false; });
  changed_.SignalAll();
}

absl::Time Coordinator::Now() const {
  return start_time_ + absl::FromChrono(std::chrono::steady_clock::now() - steady_start_);
}

absl::Status Coordinator::Await(absl::FunctionRef<bool(const Cluster&)> done,
                                const Abandoned& abandoned, absl::Duration limit) {
  const absl::Time deadline = Now() + limit;
  const absl::MutexLock lock(mutex_);
  while (!done(cluster_)) {
    if (stopping_) return StoppingError();
    if (abandoned()) return absl::CancelledError("the caller left");
    if (Now() >= deadline) return absl::DeadlineExceededError("timed out");
    changed_.Wait(&mutex_);  // Every tick signals.
  }
  return absl::OkStatus();
}

bool Coordinator::IsCurrent(const std::string& worker, const WorkerLink* link) const {
  const auto found = links_.find(worker);
  return found != links_.end() && found->second == link;
}

absl::Status Coordinator::Attach(const protocol::v1::Hello& hello, WorkerLink* link) {
  return With([&](Cluster& cluster) {
    mutex_.AssertHeld();
    if (stopping_) return StoppingError();
    MUSTER_RETURN_IF_ERROR(cluster.OnHello(hello));
    if (WorkerLink* old = std::exchange(links_[hello.name()], link)) {
      old->Close(absl::AbortedError("a newer session has replaced this one"));
    }
    return absl::OkStatus();
  });
}

void Coordinator::Deliver(const std::string& worker, const WorkerLink* link,
                          const protocol::v1::Report& report) {
  With([&](Cluster& cluster) {
    mutex_.AssertHeld();
    if (IsCurrent(worker, link)) cluster.OnReport(worker, report);
  });
}

void Coordinator::Detach(const std::string& worker, const WorkerLink* link) {
  With([&](Cluster& cluster) {
    mutex_.AssertHeld();
    if (!IsCurrent(worker, link)) return;
    links_.erase(worker);
    cluster.OnDisconnect(worker);
  });
}

bool Coordinator::IsLive(const Rendezvous::Scope& scope) const {
  return !stopping_ && scope.generation > 0 &&
         cluster_.LiveGeneration(scope.job_uid) == scope.generation;
}

absl::Status Coordinator::SetKey(const Rendezvous::Scope& scope, const std::string& key,
                                 const std::string& value) {
  const absl::MutexLock lock(mutex_);
  return IsLive(scope) ? rendezvous_.Set(scope, key, value) : Rendezvous::OverError(scope);
}

void Coordinator::GetKey(const Rendezvous::Scope& scope, const std::string& key,
                         Rendezvous::Waiter waiter) {
  const absl::MutexLock lock(mutex_);
  if (IsLive(scope)) {
    rendezvous_.Get(scope, key, std::move(waiter));
  } else {
    waiter(Rendezvous::OverError(scope));
  }
}

void Coordinator::Flush() {
  Effects effects = cluster_.TakeEffects();
  if (!effects.changed_jobs.empty()) {
    Store(effects.changed_jobs);
    rendezvous_.Sweep([this](const Rendezvous::Scope& scope) {
      mutex_.AssertHeld();
      return IsLive(scope);
    });
  }
  for (const auto& [worker, cause] : effects.dropped_workers) {
    if (const auto link = links_.extract(worker)) {
      link.mapped()->Close(absl::AbortedError("this worker was dropped: " + cause));
    }
  }
  for (const std::string& worker : effects.workers_to_plan) {
    const auto link = links_.find(worker);
    std::optional<protocol::v1::Plan> plan = cluster_.PlanFor(worker);
    if (link != links_.end() && plan) link->second->Send(*std::move(plan));
  }
  for (OutputTask& task : effects.tasks) output_.Add(std::move(task));
  for (const LogLine& line : effects.log) LogAbout(line.job, line.message);
  if (!effects.changed_jobs.empty()) changed_.SignalAll();
}

void Coordinator::Store(const std::set<std::string>& names) {
  std::vector<stored::v1::JobRecord> saved;
  std::vector<std::string> deleted;
  for (const std::string& name : names) {
    if (const auto run = cluster_.FindJob(name); run.ok()) {
      saved.push_back((*run)->RecordToStore());
    } else {
      deleted.push_back(name);
      histories_.Forget(name);
    }
  }
  if (const absl::Status status = store_->Write(saved, deleted); !status.ok()) {
    // Going on would announce what a restart forgets. The workers train on meanwhile.
    ABSL_LOG(ERROR) << "cannot write to --state-dir, so stopping: " << status.message();
    std::_Exit(1);
  }
}

void Coordinator::RunClock() {
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kTick)) return;
    }
    With([](Cluster& cluster) { cluster.Tick(); });
    changed_.SignalAll();
  }
}

void Coordinator::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  histories_.Record(task);
  With([&](Cluster& cluster) {
    cluster.OnOutputDone(task, {status.code(), Printable(status.message())});
  });
}

}  // namespace muster
