// Which workers a job wants, and how they come and go.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/protocol/identity.h"
#include "common/spec/job_spec.h"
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
  if (!RequireSteerable().ok() || job().state() == v1::Job::PAUSED || yielding_ ||
      !record().failure().empty())
    return 0;
  int64_t devices = 0;
  for (const Seat& seat : roster_ | std::views::values) {
    if (!seat.leaving()) devices += seat.stored.devices_size();
  }
  // Further devices would get no rows.
  const bool is_full = job().generation() > 0 && !Averages(job().spec()) &&
                       job().spec().has_virtual_devices() &&
                       devices >= job().spec().virtual_devices();
  return std::max((is_full ? LeastWorkers() : job().spec().workers().max()) - StayingSeats(), 0);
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

bool JobRun::CanYield() const { return HoldsIdleWorkers() && CanLetGo(); }

// A site keeps state that no checkpoint has.
bool JobRun::CanLetGo() const {
  return absent_.empty() && !has_sites() && output_.checkpoint_error().empty();
}

bool JobRun::CanBePreempted() const {
  const bool is_ending = !record().result().empty() || !record().failure().empty();
  return !roster_.empty() && !is_ending && CanLetGo();
}

int JobRun::WorkersToSpare() const { return std::max(StayingSeats() - LeastWorkers(), 0); }

bool JobRun::Keeps(const std::string& worker) const {
  const auto seat = roster_.find(worker);
  return seat != roster_.end() && !seat->second.leaving() && !yielding_;
}

void JobRun::Preempt(const v1::Job& other, const std::vector<std::string>& workers) {
  if (workers.empty()) Yield();
  for (const std::string& worker : workers) roster_.at(worker).preempted = true;
  journal_.AddEvent(
      v1::Event::PREEMPTED,
      absl::StrCat("job ", other.name(), ", of priority ", other.spec().priority(), ", takes ",
                   workers.empty() ? "all workers" : absl::StrJoin(workers, ", ")));
}

void JobRun::CallOffYielding() {
  yielding_ = false;
  for (Seat& seat : roster_ | std::views::values) seat.preempted = false;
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
  seat.stored.set_machine(worker.machine());
  seat.stored.set_host(worker.host());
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
  if (const Seat& seat = roster_.at(worker); MayHaveCrashed(seat)) {
    suspect_seat_ = std::max(suspect_seat_, seat.stored.id());
  }
  RemoveLostSeat(worker, cause);
}

void JobRun::RemoveLostSeat(const std::string& worker, const std::string& cause) {
  const std::string loss = absl::StrCat("lost worker ", worker, ": ", cause);
  journal_.AddEvent(v1::Event::WORKER_LOST, loss);
  ++workers_lost_;
  if (const auto& seat = roster_.at(worker).stored; seat.member()) {
    if (std::ranges::count(record().lost_seats(), seat.id()) == 0) {
      journal_.Change().add_lost_seats(seat.id());
    }
    last_loss_ = context_->now;
    Break(loss);
    // The loss explains any error that its peers reported first.
    journal_.Change().set_recovery_cause(loss);
    fruitless_generations_ = 0;
  }
  Release(worker);
}

void JobRun::Drain(const std::string& worker) {
  Seat& seat = roster_.at(worker);
  if (seat.stored.draining()) return;
  journal_.Change();
  seat.stored.set_draining(true);
}

absl::Status JobRun::CheckInputs(const Seat& seat, const Seat* reference) const {
  const bool started = record().has_identity();
  if (!seat.loaded() || seat.stored.member() || (!started && reference == nullptr)) {
    return absl::OkStatus();
  }
  const Report& own = seat.report;
  const stored::v1::Identity& identity =
      started ? record().identity() : reference->report.identity();
  const stored::v1::InputChecksums& sums =
      started ? record().checksums() : reference->report.checksums();
  const std::string other = started ? "the job" : reference->worker();
  absl::Status same = CheckSameRun(own.identity(), "worker " + seat.worker(), identity, other);
  const bool validation_differs = own.checksums().validation() != sums.validation();
  if (same.ok() && validation_differs) {
    same = Refused("the validation data differs between worker ", seat.worker(), " and ", other);
  }
  const bool data_differs = validation_differs || own.identity().data() != identity.data();
  if (data_differs && !own.newest_data_file().empty()) {
    return Refused(same.message(), "; the file that changed last is ", own.newest_data_file());
  }
  if (same.ok() && own.checksums().has_initial_weights() && sums.has_initial_weights() &&
      own.checksums().initial_weights() != sums.initial_weights()) {
    return Refused(SourceOfWeights(job().spec()), ": has other weights than when the job started");
  }
  return same;
}

void JobRun::RejectUnfitSeats() {
  const Seat* reference = ReferenceSeat(roster_);
  std::vector<std::pair<std::string, std::string>> unfit;
  size_t differing = 0;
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
    } else if (const absl::Status same = CheckInputs(seat, reference); !same.ok()) {
      unfit.emplace_back(worker, same.message());
      ++differing;
    }
  }
  // Once the job has trained, the fault lies with the newcomer, unless no worker is left that has
  // the job's own files. Each site has files of its own.
  const bool files_changed = differing == roster_.size() && absent_.empty() && !has_sites();
  for (const auto& [worker, reason] : unfit) {
    if (job().generation() == 0 || files_changed) {
      End(v1::Job::FAILED, reason);
      return;
    }
    barred_[roster_.at(worker).stored.incarnation()] = context_->now + kBarTime;
    OnWorkerLost(worker, "it cannot serve this job: " + reason);
  }
}

}  // namespace muster
