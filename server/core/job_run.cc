// What a job hears, and what it tells users and workers. job_run.h says where the rest is.
#include "server/core/job_run.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/base/proto_time.h"
#include "common/protocol/job_state.h"
#include "common/protocol/packed_generation.h"
#include "common/spec/job_spec.h"

namespace muster {

using protocol::v1::Report;

namespace {

std::shared_ptr<const std::string> EncodeAsPlan(const stored::v1::Generation& generation) {
  protocol::v1::Plan plan;
  *plan.mutable_assignment()->mutable_generation() = PackGeneration(generation);
  return std::make_shared<const std::string>(plan.SerializeAsString());
}

}  // namespace

JobRun::JobRun(stored::v1::JobRecord record, Context* context)
    : context_(context), journal_(std::move(record), context) {
  for (const auto& seat : this->record().seats()) {
    roster_[seat.worker()] = {.stored = seat, .since = context_->now};
  }
  if (BalancingOf(job().spec()) != nullptr) generation_before_restart_ = job().generation();
  // Workers remember the numbers of an earlier process's requests.
  weights_requested_ = weights_answered_ = absl::ToUnixMicros(context_->now);
  last_loss_ = context_->now;
  // A job that an earlier release has stored lacks the defaults of newer fields.
  if (auto resolved = ResolveSpec(job().spec()); resolved.ok() && !HasEnded(job())) {
    *journal_.Observe().mutable_spec() = *std::move(resolved);
  }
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
  if (!HasEnded(job())) view.set_output_error(OutputError());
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
    assignment.mutable_generation()->set_own_rank(rank_of_seat_.at(seat.stored.id()));
    plan.shared = generation_plan_;
  }
  assignment.set_stop(orders_.stop);
  assignment.set_restore(orders_.restorer == seat.stored.id());
  if (orders_.writer == seat.stored.id()) {
    assignment.set_checkpoint_request(orders_.checkpoint_request);
    assignment.set_weights_request(orders_.weights_request);
  }
  output_.Acknowledge(seat, assignment);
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
  if (report.counters().step() > job().step()) output_.OnTrainingGoesOn();
  if (report.fatal()) Fail(report.error());
  weights_answered_ = std::max(weights_answered_, report.weights_answered());
  PassOnLog(report, seat);
  output_.OnReport(report, seat);
  seat.time_split.Observe(report);
  seat.report = report;
  seat.report.clear_metrics();
  seat.report.clear_notes();
  seat.report.clear_log();
}

void JobRun::PassOnLog(const Report& report, Seat& seat) {
  WorkerLines batch{job().name(), job().uid(), seat.worker(), seat.stored.id()};
  for (const protocol::v1::LoggedLine& line : report.log()) {
    if (line.number() <= seat.seen_line) continue;
    seat.seen_line = line.number();
    batch.lines.push_back(line);
  }
  if (!batch.lines.empty()) context_->effects.worker_lines.push_back(std::move(batch));
}

void JobRun::UpdateAdvice() {
  if (!record().has_running() || record().running().errand()) return;
  if (std::optional<std::string> advice = advice_.Observe(record().running(), roster_)) {
    journal_.Observe().set_advice(*std::move(advice));
  }
}

void JobRun::OnOutputDone(const OutputTask& task, const absl::Status& status) {
  const absl::Status outcome = output_.OnDone(task, status, roster_);
  if (HasEnded(job())) return;
  if (!outcome.ok()) {
    End(v1::Job::FAILED, std::string(outcome.message()));
  } else if (std::holds_alternative<OutputTask::Publish>(task.work) && status.ok()) {
    End(v1::Job::SUCCEEDED, "");
  }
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
  const auto is_unheard = [](const Seat& seat) { return seat.stored.member() && !seat.loaded(); };
  const bool may_have_left_more = !record().lost_seats().empty() ||
                                  std::ranges::any_of(roster_ | std::views::values, is_unheard);
  while (!roster_.empty()) Release(roster_.begin()->first);
  absent_.clear();
  journal_.Queue(OutputTask::Close{may_have_left_more && state != v1::Job::SUCCEEDED});
}

void JobRun::Advance() {
  if (HasEnded(job())) return;
  waiting_for_.clear();
  if (record().result().empty()) {
    FixPartitions();
    RejectUnfitSeats();
    if (HasEnded(job())) return;
    if (roster_.empty() || !output_.checkpoint_error().empty()) CallOffYielding();
    idle_since_ =
        HoldsIdleWorkers() ? std::min(idle_since_, context_->now) : absl::InfiniteFuture();
    MarkSurplus(yielding_ ? 0 : job().spec().workers().max(), roster_);
  }
  UpdateAdvice();
  if (record().has_running()) SuperviseGeneration();
  if (!record().result().empty()) {
    PublishResult();
  } else if (!record().has_running()) {
    waiting_for_ = PrepareGeneration();
  }
  if (HasEnded(job())) return;
  output_.Retry(/*has_or_wants_workers=*/!roster_.empty() || WorkersWanted() > 0);
  if (record().running().errand()) {
    waiting_for_ = absl::StrCat(record().running().sharers() > 0 ? "moving the " : "saving the ",
                                sharded() ? "shards" : "partitions");
  }
  if (const std::string error = OutputError(); !error.empty()) {
    absl::StrAppend(&waiting_for_, waiting_for_.empty() ? "" : "; ",
                    "waiting for the output: ", error);
  }
  UpdateOrders();
}

void JobRun::PublishResult() {
  waiting_for_ = "writing the results";
  // After a restart, the workers may have lines that never reached the logs. Any one has them all.
  auto members = roster_ | std::views::values |
                 std::views::filter([](const Seat& seat) { return seat.stored.member(); });
  if (members.empty() || std::ranges::any_of(members, &Seat::ready)) output_.Publish();
  if (const Seat* holder = Holder(); holder != nullptr && IsStill() && absent_.empty()) {
    GatherIfAsked(*holder);
  }
}

std::string JobRun::OutputError() const {
  if (!output_.error().empty() || record().restorer() == 0) return output_.error();
  for (const Seat& seat : roster_ | std::views::values) {
    if (seat.stored.id() == record().restorer()) return seat.report.output_error();
  }
  return "";
}

void JobRun::UpdateOrders() {
  Orders orders{.generation = job().generation(), .train = record().has_running()};
  const Seat* holder = Holder();
  if (orders.train) {
    orders.stop = job().state() == v1::Job::PAUSED || !record().pending_updates().empty() ||
                  orders.generation == generation_before_restart_ || output_.backlog_is_full() ||
                  std::ranges::any_of(roster_ | std::views::values, [&](const Seat& seat) {
                    // A newcomer is let in only once the members' data is known to match its own.
                    return seat.stored.member()
                               ? seat.leaving()
                               : seat.ready() && !seat.leaving() && holder != nullptr;
                  });
  } else if (holder == nullptr) {
    orders.restorer = record().restorer();
  }
  if (output_.checkpoint_wanted()) orders.checkpoint_request = record().checkpoints_requested();
  if (weights_wanted()) orders.weights_request = weights_requested_;
  if (output_.checkpoint_wanted() || weights_wanted()) {
    if (orders.train) {
      orders.writer = record().running().members(0).seat();
    } else if (!scattered() && IsStill() && holder != nullptr) {
      orders.writer = holder->stored.id();
    }
  }
  if (std::exchange(orders_, orders) == orders) return;
  generation_plan_ = orders.train ? EncodeAsPlan(record().running()) : nullptr;
  rank_of_seat_.clear();
  for (int rank = 0; rank < record().running().members_size(); ++rank) {
    rank_of_seat_[record().running().members(rank).seat()] = rank;
  }
  for (const std::string& worker : roster_ | std::views::keys) {
    context_->effects.workers_to_plan.insert(worker);
  }
}

}  // namespace muster
