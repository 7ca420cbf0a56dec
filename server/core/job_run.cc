// What a job hears, and what it tells users and workers. job_run.h says where the rest is.
#include "server/core/job_run.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/job_state.h"
#include "common/proto_time.h"

namespace muster {

using protocol::v1::Report;

namespace {

std::shared_ptr<const std::string> EncodeAsPlan(const stored::v1::Generation& generation) {
  protocol::v1::Plan plan;
  *plan.mutable_assignment()->mutable_generation() = generation;
  return std::make_shared<const std::string>(plan.SerializeAsString());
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
  // After a restart they are members that have yet to be heard, like all others.
  for (const Absence& absence : absent_ | std::views::values)
    *result.add_seats() = absence.seat.stored;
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

WorkerPlan JobRun::PlanFor(const Seat& seat) const {
  WorkerPlan plan;
  protocol::v1::Assignment& assignment = *plan.own.mutable_assignment();
  assignment.set_job_uid(job().uid());
  assignment.set_seat(seat.stored.id());
  if (seat.report.phase() == Report::PHASE_UNSPECIFIED) *assignment.mutable_spec() = job().spec();
  assignment.set_generation_number(orders_.generation);
  assignment.set_train(orders_.train && seat.stored.member());
  if (assignment.train() && seat.report.generation() < orders_.generation) {
    plan.shared = generation_plan_;
  }
  assignment.set_stop(orders_.stop);
  assignment.set_restore(orders_.restorer == seat.stored.id());
  if (orders_.writer == seat.stored.id()) {
    assignment.set_checkpoint_request(orders_.checkpoint_request);
  }
  assignment.set_logged_step(output_.logged_step());
  assignment.set_handled_note(seat.handled_note);
  return plan;
}

bool JobRun::IsStill() const {
  return !record().has_running() &&
         std::ranges::all_of(roster_ | std::views::values, [&](const Seat& seat) {
           return !seat.stored.member() || seat.Settled(job().generation());
         });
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

void JobRun::ForgiveSilence() {
  last_activity_ = break_time_ = context_->now;
  for (Absence& absence : absent_ | std::views::values) absence.since = context_->now;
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
  absent_.clear();
  journal_.Queue(OutputTask::Close{});
}

void JobRun::Advance() {
  if (HasEnded(job())) return;
  waiting_for_.clear();
  if (record().result().empty()) {
    FixPartitions();
    RejectUnfitSeats();
    GiveUpIfCrashing();
    if (HasEnded(job())) return;
    if (roster_.empty() || output_.IsUnsaveable(job().step())) yielding_ = false;
    idle_since_ =
        HoldsIdleWorkers() ? std::min(idle_since_, context_->now) : absl::InfiniteFuture();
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
  generation_plan_ = orders.train ? EncodeAsPlan(record().running()) : nullptr;
  for (const std::string& worker : roster_ | std::views::keys) {
    context_->effects.workers_to_plan.insert(worker);
  }
}

}  // namespace muster
