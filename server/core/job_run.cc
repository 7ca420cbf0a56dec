// A job's inputs and views. job_generations.cc has its decisions about generations.
#include "server/core/job_run.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/ascii.h>

#include "common/identity.h"
#include "common/job_state.h"
#include "common/proto_time.h"
#include "common/status.h"
#include "common/storage/address.h"
#include "server/core/spec_update.h"

namespace muster {

using protocol::v1::Report;

namespace {

// What a worker could not read from an object store, it may be able to read later.
absl::Duration BarTime(const v1::JobSpec& spec) {
  const bool reads_objects = std::ranges::any_of(spec.data().train(), IsObjectAddress) ||
                             std::ranges::any_of(spec.data().validation(), IsObjectAddress) ||
                             IsObjectAddress(spec.model().exported().path()) ||
                             IsObjectAddress(spec.output());
  return reads_objects ? absl::Minutes(1) : absl::InfiniteDuration();
}

}  // namespace

JobRun::JobRun(stored::v1::JobRecord record, Context* context)
    : context_(context), journal_(std::move(record), context) {
  for (const auto& seat : this->record().seats()) {
    roster_[seat.worker()] = {.stored = seat, .since = context_->now};
  }
  if (BalancingOf(job().spec()) != nullptr) generation_before_restart_ = job().generation();
  ForgiveSilence();
}

stored::v1::JobRecord JobRun::RecordToStore() const {
  stored::v1::JobRecord result = record();
  result.clear_seats();
  for (const Seat& seat : roster_ | std::views::values) *result.add_seats() = seat.stored;
  return result;
}

v1::Job JobRun::View(int64_t after_event) const {
  v1::Job view = job();
  auto& events = *view.mutable_events();
  events.erase(events.begin(),
               std::ranges::upper_bound(events, after_event, {}, &v1::Event::number));
  for (const std::string& worker : roster_ | std::views::keys) view.add_workers(worker);
  view.set_message(message());
  return view;
}

const std::string& JobRun::message() const {
  return HasEnded(job()) ? job().message() : waiting_for_;
}

protocol::v1::Assignment JobRun::AssignmentFor(const Seat& seat) const {
  protocol::v1::Assignment assignment;
  assignment.set_job_uid(job().uid());
  assignment.set_seat(seat.stored.id());
  if (seat.report.phase() == Report::PHASE_UNSPECIFIED) *assignment.mutable_spec() = job().spec();
  assignment.set_generation_number(orders_.generation);
  assignment.set_train(orders_.train && seat.stored.member());
  if (assignment.train() && seat.report.generation() < orders_.generation) {
    *assignment.mutable_generation() = record().running();
  }
  assignment.set_stop(orders_.stop);
  assignment.set_restore(orders_.restorer == seat.stored.id());
  if (orders_.writer == seat.stored.id()) {
    assignment.set_checkpoint_request(orders_.checkpoint_request);
  }
  assignment.set_logged_step(output_.logged_step());
  assignment.set_handled_note(seat.handled_note);
  return assignment;
}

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

bool JobRun::HasSeat(int64_t id) const {
  return std::ranges::any_of(roster_ | std::views::values,
                             [&](const Seat& seat) { return seat.stored.id() == id; });
}

bool JobRun::IsStill() const {
  return !record().has_running() &&
         std::ranges::all_of(roster_ | std::views::values, [&](const Seat& seat) {
           return !seat.stored.member() || seat.Settled(job().generation());
         });
}

std::optional<absl::Status> JobRun::CheckpointAnswer(int64_t request) const {
  if (record().checkpoints_answered() >= request) {
    const std::string& error = output_.checkpoint_error();
    return error.empty() ? absl::OkStatus() : Refused("the checkpoint failed: ", error);
  }
  // A job that succeeds ends with a checkpoint of its own.
  if (job().state() == v1::Job::SUCCEEDED && job().checkpoint().step() == job().step()) {
    return absl::OkStatus();
  }
  if (HasEnded(job())) return RequireSteerable();
  if (IsStateless()) {
    const v1::Checkpoint& newest = job().checkpoint();
    if (job().has_checkpoint() && newest.step() == job().step()) return absl::OkStatus();
    return Refused("no worker holds the state of job ", job().name(),
                   job().has_checkpoint() ? "; its newest checkpoint is " + newest.path() : "");
  }
  return std::nullopt;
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
  const std::string loss = absl::StrCat("lost worker ", worker, ": ", cause);
  journal_.AddEvent(v1::Event::WORKER_LOST, loss);
  ++workers_lost_;
  const Seat& seat = roster_.at(worker);
  if (job().spec().has_max_crashes() && MayHaveCrashed(seat)) CountCrash();
  if (seat.stored.member()) {
    Break(loss);
    // The loss explains any error that its peers reported first.
    journal_.Change().set_recovery_cause(loss);
    fruitless_generations_ = 0;
  }
  Release(worker);
}

// Workers that fall together count once.
bool JobRun::MayHaveCrashed(const Seat& seat) const {
  if (seat.stored.draining()) return false;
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

void JobRun::Drain(const std::string& worker) {
  Seat& seat = roster_.at(worker);
  if (seat.stored.draining()) return;
  journal_.Change();
  seat.stored.set_draining(true);
}

void JobRun::OnReport(const std::string& worker, const Report& report) {
  Seat& seat = roster_.at(worker);
  if (report.job_uid() != job().uid() || report.seat() != seat.stored.id()) return;
  if (seat.stored.member() && report.activity() != seat.report.activity()) {
    last_activity_ = context_->now;
  }
  output_.OnReport(report, seat);
  seat.time_split.Observe(report);
  seat.report = report;
  seat.report.clear_metrics();
  seat.report.clear_notes();
}

void JobRun::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  if (const auto* handle = std::get_if<OutputTask::Handle>(&task.work)) {
    output_.OnHandled(*handle, status, roster_);
  }
  if (HasEnded(job())) return;
  absl::Status outcome;
  if (const auto* log = std::get_if<OutputTask::Log>(&task.work)) {
    output_.OnLogged(*log, status);
  } else if (const auto* rewind = std::get_if<OutputTask::Rewind>(&task.work)) {
    outcome = output_.OnRewound(*rewind, status);
  } else if (std::holds_alternative<OutputTask::Publish>(task.work)) {
    outcome = status;
    if (status.ok()) End(v1::Job::SUCCEEDED, "");
  }
  if (!outcome.ok()) End(v1::Job::FAILED, std::string(outcome.message()));
}

void JobRun::ForgiveSilence() { last_activity_ = break_time_ = context_->now; }

absl::Status JobRun::RequireSteerable() const {
  if (HasEnded(job())) {
    return Refused("job ", job().name(), " has ended: it is ", v1::Job::State_Name(job().state()));
  }
  if (!record().result().empty()) return Refused("job ", job().name(), " has finished training");
  return absl::OkStatus();
}

absl::Status JobRun::Pause() {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  journal_.Change().mutable_job()->set_state(v1::Job::PAUSED);
  return absl::OkStatus();
}

absl::Status JobRun::Resume() {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  if (job().state() != v1::Job::PAUSED) return absl::OkStatus();
  journal_.Change().mutable_job()->set_state(job().generation() == 0 ? v1::Job::PENDING
                                                                     : v1::Job::RUNNING);
  journal_.Change().set_pause_recorded(false);
  journal_.AddEvent(v1::Event::RESUMED, "resumed");
  return absl::OkStatus();
}

absl::Status JobRun::Cancel() {
  if (job().state() == v1::Job::CANCELLED) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  End(v1::Job::CANCELLED, "");
  return absl::OkStatus();
}

absl::Status JobRun::Update(const v1::JobSpec& values, const std::vector<std::string>& paths) {
  MUSTER_RETURN_IF_ERROR(RequireSteerable());
  MUSTER_ASSIGN_OR_RETURN(SpecUpdate update, UpdateSpec(job().spec(), values, paths));
  for (const auto& [worker, seat] : roster_) {
    const int least = seat.report.least_workers();
    if (update.spec.workers().min() >= least) continue;
    return Refused("workers.min: the ", sharded() ? "shards" : "partitions",
                   " fit the memory of worker ", worker, " only with ", least, " workers or more");
  }
  const bool sets_min =
      paths.empty() ? values.workers().has_min() : std::ranges::count(paths, "workers.min") > 0;
  if (sets_min && update.spec.data().has_private_()) {
    update.spec.mutable_data()->mutable_private_()->set_await_sites(false);
  }
  *journal_.Change().mutable_job()->mutable_spec() = std::move(update.spec);
  for (const std::string& change : update.changes) journal_.Change().add_pending_updates(change);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> JobRun::RequestCheckpoint() {
  if (HasEnded(job())) return RequireSteerable();
  if (job().generation() == 0) return Refused("job ", job().name(), " has not started training");
  return output_.RequestCheckpoint();
}

void JobRun::End(v1::Job::State state, const std::string& message) {
  stored::v1::JobRecord& changed = journal_.Change();
  changed.clear_running();
  changed.mutable_job()->set_state(state);
  changed.mutable_job()->set_message(message);
  *changed.mutable_job()->mutable_end_time() = ToProto(context_->now);
  journal_.AddEvent(v1::Event::ENDED,
                    absl::StrCat(absl::AsciiStrToLower(v1::Job::State_Name(state)),
                                 message.empty() ? "" : ": ", message));
  while (!roster_.empty()) Release(roster_.begin()->first);
  journal_.Queue(OutputTask::Close{});
}

void JobRun::RejectUnfitSeats() {
  const Seat* reference = ReferenceSeat(roster_);
  std::vector<std::pair<std::string, std::string>> unfit;
  for (const auto& [worker, seat] : roster_) {
    const bool failed = seat.report.phase() == Report::FAILED;
    // A site that cannot load the job's checkpoint may be the only one whose columns differ.
    const bool site_restores =
        job().spec().data().has_private_() && seat.stored.id() == record().restorer();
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
    barred_[roster_.at(worker).stored.incarnation()] = context_->now + BarTime(job().spec());
    OnWorkerLost(worker, "it cannot serve this job: " + reason);
  }
}

void JobRun::Advance() {
  if (HasEnded(job())) return;
  waiting_for_.clear();
  if (record().result().empty()) {
    FixPartitions();
    RejectUnfitSeats();
    if (HasEnded(job())) return;
    if (record().crashes() > 0 && record().crashes() >= job().spec().max_crashes()) {
      End(v1::Job::FAILED,
          absl::StrCat("gave up after ", record().crashes(),
                       " tries that lost a worker without getting past step ",
                       record().crash_step(),
                       "; the model may crash its workers or exhaust their memory: see their "
                       "logs, lower micro_batch_size, or raise max_crashes"));
      return;
    }
    if (roster_.empty()) yielding_ = false;
    MarkSurplus(yielding_ ? 0 : job().spec().workers().max(), roster_);
    if (record().has_running()) SuperviseGeneration();
  }
  if (!record().result().empty()) {
    waiting_for_ = "writing the results";
    if (!std::exchange(publishing_, true))
      journal_.Queue(OutputTask::Publish{record().result(), job()});
  } else if (!record().has_running()) {
    waiting_for_ = PrepareGeneration();
  }
  if (record().running().errand()) {
    waiting_for_ = absl::StrCat(record().running().sharers() > 0 ? "moving the " : "saving the ",
                                sharded() ? "shards" : "partitions");
  }
  UpdateOrders();
}

void JobRun::UpdateOrders() {
  Orders orders{.generation = job().generation(), .train = record().has_running()};
  const Seat* holder = Holder();
  if (orders.train) {
    orders.stop = job().state() == v1::Job::PAUSED || !record().pending_updates().empty() ||
                  orders.generation == generation_before_restart_ ||
                  std::ranges::any_of(roster_ | std::views::values, [&](const Seat& seat) {
                    // A newcomer is let in only once the members' data is known to match its own.
                    return seat.stored.member()
                               ? seat.leaving()
                               : seat.ready() && !seat.leaving() && holder != nullptr;
                  });
  } else if (holder == nullptr) {
    orders.restorer = record().restorer();
  }
  if (output_.checkpoint_wanted()) {
    orders.checkpoint_request = record().checkpoints_requested();
    if (orders.train) {
      orders.writer = record().running().members(0).seat();
    } else if (!scattered() && IsStill() && holder != nullptr) {
      orders.writer = holder->stored.id();
    }
  }
  if (std::exchange(orders_, orders) == orders) return;
  for (const std::string& worker : roster_ | std::views::keys) {
    context_->effects.workers_to_plan.insert(worker);
  }
}

}  // namespace muster
