// Which workers a job wants, and how they come and go.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>

#include "common/identity.h"
#include "common/job_state.h"
#include "server/core/job_run.h"

namespace muster {

using protocol::v1::Report;

namespace {

// What a worker could not read or fit, it may be able to later.
constexpr absl::Duration kBarTime = absl::Minutes(1);
// Long enough to restart a worker, or for a script to pause a job, change it and resume it.
constexpr absl::Duration kIdleTime = absl::Seconds(10);

}  // namespace

int JobRun::StayingSeats() const {
  return static_cast<int>(std::ranges::count_if(roster_ | std::views::values,
                                                [](const Seat& seat) { return !seat.leaving(); }));
}

int JobRun::WorkersNeeded() const {
  return WorkersWanted() == 0 ? 0 : std::max(LeastWorkers() - StayingSeats(), 0);
}

int JobRun::WorkersWanted() const {
  if (!RequireSteerable().ok() || job().state() == v1::Job::PAUSED || yielding_) return 0;
  return std::max(job().spec().workers().max() - StayingSeats(), 0);
}

bool JobRun::Accepts(const protocol::v1::Hello& worker) const {
  const auto bar = barred_.find(worker.incarnation());
  return (bar == barred_.end() || bar->second <= context_->now) && HasItsData(worker) &&
         (roster_.empty() ||
          DeviceKind(roster_.begin()->second.stored.devices(0)) == DeviceKind(worker.devices(0)));
}

bool JobRun::HoldsIdleWorkers() const {
  return !roster_.empty() && (job().state() == v1::Job::PAUSED || WorkersNeeded() > 0);
}

bool JobRun::CanYield() const {
  // A site keeps state that no checkpoint has.
  return HoldsIdleWorkers() && absent_.empty() && !has_sites() &&
         !output_.IsUnsaveable(job().step());
}

bool JobRun::HasIdledLong() const { return context_->now - idle_since_ >= kIdleTime; }

bool JobRun::HasSeat(int64_t id) const {
  return std::ranges::any_of(roster_ | std::views::values,
                             [&](const Seat& seat) { return seat.stored.id() == id; });
}

void JobRun::AddSeat(const protocol::v1::Hello& worker) {
  Seat& seat = roster_[worker.name()] = {.since = context_->now};
  seat.stored.set_worker(worker.name());
  seat.stored.set_incarnation(worker.incarnation());
  *seat.stored.mutable_devices() = worker.devices();
  OpenSeat(seat);
}

void JobRun::OpenSeat(Seat& seat) {
  journal_.Change().set_last_seat_id(record().last_seat_id() + 1);
  seat.stored.set_id(record().last_seat_id());
  context_->effects.workers_to_plan.insert(seat.worker());
}

void JobRun::Release(const std::string& worker) {
  journal_.Change();
  context_->effects.workers_to_plan.insert(worker);
  roster_.erase(std::string(worker));
}

void JobRun::OnWorkerLost(const std::string& worker, const std::string& cause) {
  if (MayHaveCrashed(roster_.at(worker))) CountCrash();
  RemoveLostSeat(worker, cause);
}

void JobRun::RemoveLostSeat(const std::string& worker, const std::string& cause) {
  const std::string loss = absl::StrCat("lost worker ", worker, ": ", cause);
  journal_.AddEvent(v1::Event::WORKER_LOST, loss);
  ++workers_lost_;
  if (roster_.at(worker).stored.member()) {
    Break(loss);
    // The loss explains any error that its peers reported first.
    journal_.Change().set_recovery_cause(loss);
    fruitless_generations_ = 0;
  }
  Release(worker);
}

// Workers that fall together count once.
bool JobRun::MayHaveCrashed(const Seat& seat) const {
  if (!job().spec().has_max_crashes() || seat.stored.draining()) return false;
  if (seat.stored.member() && record().has_running()) return true;
  const bool loading =
      seat.report.phase() == Report::LOADING || seat.report.phase() == Report::PHASE_UNSPECIFIED;
  return (loading || seat.stored.id() == record().restorer()) &&
         seat.stored.id() > seats_at_last_crash_;
}

void JobRun::CountCrash() {
  stored::v1::JobRecord& changed = journal_.Change();
  changed.set_crashes(job().step() > changed.crash_step() ? 1 : changed.crashes() + 1);
  changed.set_crash_step(std::max(job().step(), changed.crash_step()));
  seats_at_last_crash_ = changed.last_seat_id();
}

void JobRun::GiveUpIfCrashing() {
  const auto at_limit = [&] {
    return record().crashes() >= std::max(job().spec().max_crashes(), 1);
  };
  // A loss is counted at once, but only the survivors can say how far the job had come.
  const bool survivors_owe_steps = !record().has_running() && !IsStill();
  if (HasEnded(job()) || !at_limit() || survivors_owe_steps) return;
  if (job().step() > record().crash_step()) {
    journal_.Change().set_crashes(1);
    journal_.Change().set_crash_step(job().step());
  }
  if (!at_limit()) return;
  End(v1::Job::FAILED,
      absl::StrCat("gave up after ", record().crashes(),
                   " tries that lost a worker without getting past step ", record().crash_step(),
                   "; the model may crash its workers or exhaust their memory: see their "
                   "logs, lower micro_batch_size, or raise max_crashes"));
}

void JobRun::Drain(const std::string& worker) {
  Seat& seat = roster_.at(worker);
  if (seat.stored.draining()) return;
  journal_.Change();
  seat.stored.set_draining(true);
}

void JobRun::RejectUnfitSeats() {
  const Seat* reference = ReferenceSeat(roster_);
  std::vector<std::pair<std::string, std::string>> unfit;
  for (const auto& [worker, seat] : roster_) {
    const bool failed = seat.report.phase() == Report::FAILED;
    // A site that cannot load the job's checkpoint may be the only one whose columns differ.
    const bool site_restores = has_sites() && seat.stored.id() == record().restorer();
    if (failed && !site_restores) {
      End(v1::Job::FAILED, std::string(seat.report.error()));
      return;
    }
    if (failed || seat.report.phase() == Report::UNFIT) {
      unfit.emplace_back(worker, seat.report.error());
    } else if (reference != nullptr && seat.loaded() && !seat.stored.member()) {
      const absl::Status same = CheckSameRun(seat.report.identity(), "worker " + worker,
                                             reference->report.identity(), reference->worker());
      if (!same.ok()) unfit.emplace_back(worker, same.message());
    }
  }
  for (const auto& [worker, reason] : unfit) {
    // Once the job has trained, the fault lies with the newcomer.
    if (job().generation() == 0) {
      End(v1::Job::FAILED, reason);
      return;
    }
    barred_[roster_.at(worker).stored.incarnation()] = context_->now + kBarTime;
    OnWorkerLost(worker, "it cannot serve this job: " + reason);
  }
}

}  // namespace muster
