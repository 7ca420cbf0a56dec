// When a job gives up. It saves its state first, if any worker holds that.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>

#include "server/core/job_run.h"

namespace muster {
namespace {

using protocol::v1::Report;

constexpr int kMaxFruitlessGenerations = 5;
constexpr absl::Duration kFruitlessPause = absl::Seconds(1);
// A worker that dies may be this far past the step that it reported last.
constexpr double kReportLagSeconds = 0.3;

}  // namespace

void JobRun::Fail(const std::string& message) {
  if (record().failure().empty()) journal_.Change().set_failure(message);
}

bool JobRun::MayHaveCrashed(const Seat& seat) const {
  if (seat.stored.draining()) return false;
  if (seat.stored.member() && record().has_running()) return true;
  // Workers that were loading together count once.
  const bool loading =
      seat.report.phase() == Report::LOADING || seat.report.phase() == Report::PHASE_UNSPECIFIED;
  return !record().has_running() && (loading || seat.stored.id() == record().restorer()) &&
         seat.stored.id() > seats_at_last_crash_;
}

void JobRun::CountCrash(const Seat* holder) {
  const int64_t suspect = std::exchange(suspect_seat_, 0);
  if (suspect == 0) return;
  double lag = 0;
  if (holder != nullptr) {
    // Survivors cover a loss, unless they are too few and each replacement dies too.
    const auto survivors = std::ranges::count_if(roster_ | std::views::values, &Seat::holds_state);
    if (survivors >= LeastWorkers() || suspect <= seats_at_last_crash_) return;
  } else {
    lag = kReportLagSeconds * job().progress().examples_per_second() / job().spec().batch_size();
  }
  const auto before_last = static_cast<double>(record().crash_step() - job().step());
  const bool same_place =
      before_last >= 0 && before_last <= lag && checkpoints() == checkpoints_at_last_crash_;
  stored::v1::JobRecord& changed = journal_.Change();
  changed.set_crashes(same_place ? changed.crashes() + 1 : 1);
  if (!same_place) changed.set_crash_step(job().step());
  seats_at_last_crash_ = suspect;
  for (const Seat& seat : roster_ | std::views::values) {
    // A seat that has yet to report may be the replacement.
    if (seat.report.phase() == Report::PHASE_UNSPECIFIED) continue;
    seats_at_last_crash_ = std::max(seats_at_last_crash_, seat.stored.id());
  }
  checkpoints_at_last_crash_ = checkpoints();
  if (changed.crashes() < job().spec().max_crashes()) return;
  Fail(absl::StrCat("gave up after ", changed.crashes(), " tries that lost a worker at step ",
                    changed.crash_step(),
                    "; the likely cause is that workers run out of memory there, or that the model "
                    "crashes them: see their logs, give them more memory, lower micro_batch_size, "
                    "or raise max_crashes"));
}

std::string JobRun::GiveUpIfHopeless(const Seat* holder) {
  CountCrash(holder);
  const bool fruitless = fruitless_generations_ >= kMaxFruitlessGenerations;
  std::string failure = record().failure();
  // A network between the workers may come back as one to the coordinator does.
  if (failure.empty() && fruitless &&
      context_->now - fruitless_since_ >= context_->timeouts.rejoin) {
    failure = absl::StrCat("gave up after ", fruitless_generations_,
                           " tries without a step: ", record().recovery_cause());
  }
  const bool pauses = fruitless && context_->now - break_time_ < kFruitlessPause;
  if (failure.empty()) return pauses ? "trying again after " + record().recovery_cause() : "";
  // What made the job fail may also break each errand that would save it.
  const bool unsaveable = scattered() && fruitless && !record().failure().empty();
  if (holder == nullptr || unsaveable || output_.SecureState(holder->step())) {
    End(v1::Job::FAILED, failure);
  } else if (!pauses) {
    GatherIfAsked(*holder);
  }
  return "saving the state before failing: " + failure;
}

}  // namespace muster
