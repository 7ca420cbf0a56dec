// How a job's generations end and begin: the one recovery path.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/spec/job_length.h"
#include "server/core/job_run.h"
#include "server/core/placement/groups.h"
#include "server/core/placement/holders.h"
#include "server/core/placement/partitions.h"
#include "server/core/rate_changes.h"

namespace muster {
namespace {

std::string Count(int64_t number, std::string_view noun) {
  return absl::StrCat(number, " ", noun, number == 1 ? "" : "s");
}

// Workers end a job only at its limits.
v1::JobSpec WithCooldownAsLimit(v1::JobSpec spec) {
  if (const std::optional<int64_t> end = EndOfCooldown(spec)) {
    spec.clear_epochs();
    spec.clear_max_rounds();
    spec.set_max_steps(*end);
  }
  return spec;
}

}  // namespace

void JobRun::SuperviseGeneration() {
  bool all_settled = true;
  std::string error;
  std::string output_error;
  for (const auto& [worker, seat] : roster_) {
    if (!seat.stored.member()) continue;
    if (seat.step() > record().running().step()) fruitless_generations_ = 0;
    if (!seat.Settled(job().generation())) {
      all_settled = false;
    } else if (!seat.report.result().empty() && record().pending_updates().empty()) {
      // With an update pending the job regroups instead, since its limits may have risen.
      // Once the result is stored, a restart would not wait for the last lines and checkpoint.
      if (!output_.caught_up() || output_.logs_failing()) return;
      journal_.Change().set_result(seat.report.result());
      journal_.Change().clear_running();
      return;
    } else if (!seat.report.error().empty()) {
      error = absl::StrCat("worker ", worker, ": ", seat.report.error());
    } else if (!seat.report.output_error().empty()) {
      output_error = seat.report.output_error();
    }
  }
  if (error.empty() && !all_settled && context_->now - last_activity_ > context_->timeouts.stall) {
    error = "no progress for " + absl::FormatDuration(context_->timeouts.stall);
  }
  if (!error.empty()) {
    if (++fruitless_generations_ == 1) fruitless_since_ = context_->now;
    Break(error);
  } else if (all_settled) {
    if (!output_error.empty()) output_.OnResultFailed(output_error);
    fruitless_generations_ = 0;
    journal_.Change().clear_running();
  }
}

void JobRun::Break(const std::string& cause) {
  if (!record().has_running()) return;
  journal_.Change().clear_running();
  journal_.Change().set_recovery_cause(cause);
  break_time_ = context_->now;
}

std::string JobRun::PrepareGeneration() {
  if (std::string reason = AwaitMembers(); !reason.empty()) return reason;
  if (std::string reason = AwaitAbsentMembers(); !reason.empty()) {
    RecordPause();
    return reason;
  }
  if (std::string reason = GiveUpIfHopeless(Holder()); !reason.empty()) return reason;
  ReleaseLeavers();
  ForgetFragments();

  const Seat* holder = Holder();
  if (job().generation() == 0) {
    ApplyUpdates(job().step());
  } else if (holder != nullptr) {
    if (!record().lost_seats().empty()) journal_.Change().clear_lost_seats();
    // First, so that no checkpoint of a later step can bring back settings that are replaced here.
    if (!output_.RewindTo(holder->step())) return "preparing the output";
    StartCooldown(holder->step());
    ApplyUpdates(holder->step());
  }
  RecordPause();
  if (scattered() && holder != nullptr && CanHandOver() &&
      !NeededLeavers(roster_, sharded()).empty()) {
    StartGeneration(*holder, Purpose::kHandOver);
    return "";
  }
  if (std::string reason = ReasonToWait(); !reason.empty()) {
    if (holder == nullptr) return reason;
    // The wait may be long, and its workers may not last. But if the output has room for only one
    // of the two, it is the result that matters.
    if (!output_.result_failing()) output_.SecureState(holder->step());
    GatherIfAsked(*holder);
    return reason;
  }

  if (holder == nullptr) {
    // Not while a checkpoint may be about to come or go.
    if (output_.caught_up()) ChooseRestorer();
    return "loading the model";
  }
  if (holder->leaving()) {
    GatherIfAsked(*holder);
    return "saving the state of worker " + holder->worker();
  }
  if (!output_.RewindTo(holder->step())) return "preparing the output";
  StartGeneration(*holder, Purpose::kTrain);
  return "";
}

std::string JobRun::ReasonToWait() const {
  if (job().state() == v1::Job::PAUSED) return "paused";
  if (std::string reason = AwaitWorkers(); !reason.empty()) return reason;
  if (output_.backlog_is_full()) return "stopped, so that no line of metrics is lost";
  return output_.MayTryResult() ? "" : "writing the results";
}

void JobRun::GatherIfAsked(const Seat& holder) {
  // Not while the answer to a request for a checkpoint may be on its way to the disk.
  const bool asked = weights_wanted() || (output_.checkpoint_wanted() && output_.caught_up());
  if (scattered() && asked) StartGeneration(holder, Purpose::kSnapshot);
}

void JobRun::RecordPause() {
  if (job().state() != v1::Job::PAUSED || record().pause_recorded()) return;
  journal_.Change().set_pause_recorded(true);
  journal_.AddEvent(v1::Event::PAUSED, "paused");
}

std::string JobRun::AwaitMembers() {
  std::vector<std::string> unsettled;
  for (const auto& [worker, seat] : roster_) {
    if (seat.stored.member() && !seat.Settled(job().generation())) unsettled.push_back(worker);
  }
  if (unsettled.empty()) return "";
  absl::Time deadline = std::max(last_activity_ + context_->timeouts.stall,
                                 break_time_ + context_->timeouts.heartbeat);
  const auto has_stopped_with_state = [&](const Seat& seat) {
    return seat.Settled(job().generation()) && seat.holds_state();
  };
  // The last holders get as long as they would if they were out of contact.
  if (std::ranges::none_of(roster_ | std::views::values, has_stopped_with_state)) {
    deadline += context_->timeouts.rejoin;
  }
  if (context_->now <= deadline) return "waiting for worker " + unsettled.front() + " to stop";
  for (const std::string& worker : unsettled) OnWorkerLost(worker, "it is stuck");
  return "";
}

void JobRun::ReleaseLeavers() {
  // What only they hold must first be with the others, or in a checkpoint.
  std::set<const Seat*> needed = NeededLeavers(roster_, sharded());
  if (!needed.empty() && !(scattered() && CanHandOver()) && output_.SecureState(Holder()->step())) {
    needed.clear();
  }
  std::vector<std::string> released;
  for (const auto& [worker, seat] : roster_) {
    if (!seat.leaving() || needed.contains(&seat)) continue;
    released.push_back(worker);
    if (!seat.stored.member()) continue;
    const char* surplus =
        yielding_ || seat.preempted ? "another job needs it" : "beyond workers.max";
    journal_.AddEvent(
        v1::Event::WORKER_DRAINED,
        absl::StrCat("worker ", worker, " left: ", seat.stored.draining() ? "drained" : surplus));
  }
  for (const std::string& worker : released) Release(worker);
}

void JobRun::StartCooldown(int64_t step) {
  const v1::Schedule& schedule = job().spec().optimizer().schedule();
  if (!schedule.has_cooldown() || schedule.cooldown().has_start_step()) return;
  v1::JobSpec& spec = *journal_.Change().mutable_job()->mutable_spec();
  spec.mutable_optimizer()->mutable_schedule()->mutable_cooldown()->set_start_step(step);
}

void JobRun::ApplyUpdates(int64_t step) {
  if (record().pending_updates().empty()) return;
  stored::v1::JobRecord& changed = journal_.Change();
  RecordSettings(job().spec(), step, *changed.mutable_rates());
  journal_.AddEventAt(step, v1::Event::UPDATED,
                      "set " + absl::StrJoin(changed.pending_updates(), ", "));
  // Of the other settings, only those of averaging change what a step costs.
  const auto changes_rounds = [](std::string_view update) {
    return update.starts_with("period") || update.starts_with("strategy");
  };
  if (std::ranges::any_of(changed.pending_updates(), changes_rounds)) advice_.ForgetTimings();
  changed.clear_pending_updates();
}

std::string JobRun::AwaitWorkers() const {
  const int min = LeastWorkers();
  if (const int staying = StayingSeats(); staying < min) {
    if (staying == 0 && !place_.behind.empty())
      return "waiting for workers: queued behind job " + place_.behind;
    const std::string& cause = record().recovery_cause();
    const int group = job().spec().group().workers();
    return absl::StrCat("waiting for workers: ", staying > 0 ? staying : place_.offered, " of ",
                        min, group > 1 ? absl::StrCat(", in groups of ", group) : "",
                        cause.empty() ? "" : " (" + cause + ")", SitesWanted());
  }
  int ready = 0;
  const Seat* loading = nullptr;
  for (const Seat& seat : roster_ | std::views::values) {
    if (seat.leaving()) continue;
    ready += seat.ready() ? 1 : 0;
    if (!seat.ready() && (loading == nullptr || seat.since > loading->since)) loading = &seat;
  }
  const bool no_rows = AwaitsSiteWithRows();
  if (loading == nullptr) return no_rows ? "waiting for a site that has rows" + SitesWanted() : "";
  // A job starts with all the workers that it was given, so that a run can be repeated exactly.
  const bool first =
      job().generation() == 0 && context_->now - loading->since < context_->timeouts.stall;
  return ready < min || first || no_rows ? "worker " + loading->worker() + " is reading the data"
                                         : "";
}

void JobRun::ChooseRestorer() {
  if (HasSeat(record().restorer())) return;
  const auto seats = roster_ | std::views::values;
  const Seat& chosen = *std::ranges::find_if(
      seats, [](const Seat& seat) { return seat.ready() && !seat.leaving(); });
  journal_.Change().set_restorer(chosen.stored.id());
}

void JobRun::StartGeneration(const Seat& holder, Purpose purpose) {
  stored::v1::JobRecord& changed = journal_.Change();
  v1::Job& changed_job = *changed.mutable_job();
  const int64_t steps_lost = changed_job.step() - holder.step();
  if (purpose == Purpose::kTrain) changed_job.set_state(v1::Job::RUNNING);
  changed_job.set_step(holder.step());
  changed_job.set_generation(changed_job.generation() + 1);
  // A job that resumes a checkpoint learns only now at which step it starts.
  StartCooldown(holder.step());
  if (changed.rates().empty()) *changed.add_rates() = RateSettings(job().spec());

  stored::v1::Generation& generation = *changed.mutable_running();
  generation.set_number(job().generation());
  generation.set_step(holder.step());
  *generation.mutable_spec() = WithCooldownAsLimit(job().spec());
  *generation.mutable_rates() = changed.rates();
  int holder_rank = 0;
  bool all_current = true;
  // The only leavers that are left have a part of the state to give, and come last.
  for (const bool leaving : {false, true}) {
    for (auto& [worker, seat] : roster_) {
      if (!seat.ready() || seat.leaving() != leaving) continue;
      if (&seat == &holder) holder_rank = generation.members_size();
      auto& member = *generation.add_members();
      member.set_behind(!seat.holds_state() || seat.step() != holder.step());
      all_current &= !member.behind();
      member.set_seat(seat.stored.id());
      member.set_worker(worker);
      member.set_devices(seat.stored.devices_size());
    }
    if (scattered() && !leaving && purpose != Purpose::kSnapshot) {
      generation.set_sharers(generation.members_size());
    }
  }
  if (job().generation() == 1) {
    changed.set_inherited_seconds(holder.report.counters().train_seconds());
  }
  if (purpose == Purpose::kTrain) changed_job.clear_advice();
  if (!changed.has_identity()) {
    *changed.mutable_identity() = holder.report.identity();
    *changed.mutable_checksums() = holder.report.checksums();
    for (const auto& member : generation.members()) {
      changed.set_first_devices(changed.first_devices() + member.devices());
    }
  }
  generation.set_first_devices(changed.first_devices());
  if (!all_current) generation.set_donor(holder_rank);
  generation.set_errand(purpose != Purpose::kTrain);
  if (changed.checksums().has_initial_weights()) {
    generation.set_initial_weights(changed.checksums().initial_weights());
  }
  if (HasGroups(job().spec())) ArrangeGroups(roster_, generation);
  if (sharded()) DescribeShards(roster_, generation);
  if (Averages(job().spec())) DescribePartitions(roster_, generation);

  AnnounceGeneration(steps_lost);
  for (const auto& member : generation.members())
    roster_.at(member.worker()).stored.set_member(true);
  if (!generation.errand()) changed.clear_recovery_cause();
  output_.OnGenerationStarted();
  changed.clear_restorer();
  last_activity_ = context_->now;
}

void JobRun::AnnounceGeneration(int64_t steps_lost) {
  const auto& members = record().running().members();
  const std::string workers = Count(members.size(), "worker");
  if (job().generation() == 1) {
    journal_.AddEvent(v1::Event::STARTED, "started on " + workers);
    return;
  }
  for (const auto& member : members) {
    if (roster_.at(member.worker()).stored.member()) continue;
    journal_.AddEvent(v1::Event::WORKER_JOINED, "worker " + member.worker() + " joined");
  }
  if (record().recovery_cause().empty() || record().running().errand()) return;
  journal_.AddEvent(v1::Event::RECOVERED,
                    absl::StrCat("going on with ", workers,
                                 steps_lost > 0 ? ", " + Count(steps_lost, "step") + " back" : "",
                                 " (", record().recovery_cause(), ")"));
}

}  // namespace muster
