// A broken connection says nothing about the process behind it. So a job that has lost contact with
// the last holders of its state waits for them before it goes back to a checkpoint.
#include <algorithm>
#include <ranges>

#include <absl/strings/str_cat.h>

#include "server/core/job_run.h"

namespace muster {
namespace {

// How often the output is searched for what the awaited workers have left there.
constexpr absl::Duration kCollectionInterval = absl::Seconds(1);

}  // namespace

bool JobRun::IsWorthWaitingFor(const Seat& seat) const {
  if (!seat.stored.member()) return false;
  // No checkpoint has what a site keeps to itself.
  const bool saved = seat.Settled(job().generation()) && job().has_checkpoint() &&
                     job().checkpoint().step() == seat.step() && !has_sites();
  return !saved;
}

void JobRun::OnContactLost(const std::string& worker, const std::string& cause) {
  const Seat& seat = roster_.at(worker);
  if (!IsWorthWaitingFor(seat)) return OnWorkerLost(worker, cause);
  absent_[worker] = {
      .seat = seat, .since = context_->now, .may_have_crashed = MayHaveCrashed(seat)};
  RemoveLostSeat(worker, cause);
}

bool JobRun::Readmit(const protocol::v1::Hello& worker) {
  const auto found = absent_.find(worker.name());
  if (found == absent_.end()) return false;
  if (found->second.seat.stored.incarnation() != worker.incarnation()) {
    GiveUpOn(worker.name());
    return false;
  }
  roster_[worker.name()] = std::move(found->second.seat);
  absent_.erase(found);
  auto& lost = *journal_.Change().mutable_lost_seats();
  const auto rest = std::ranges::remove(lost, roster_.at(worker.name()).stored.id());
  lost.erase(rest.begin(), rest.end());
  journal_.AddEvent(v1::Event::NOTICE, "worker " + worker.name() + " is back in its seat");
  // It has yet to hear that its generation is over, which is no sign that it is stuck.
  last_activity_ = context_->now;
  // Workers that were cut off together come back together, and each may have partitions.
  for (Absence& other : absent_ | std::views::values) {
    other.expected_until = context_->now + context_->timeouts.heartbeat;
  }
  return true;
}

std::string JobRun::AwaitAbsentMembers() {
  const bool has_whole_state = Holder() != nullptr;
  std::vector<std::string> given_up;
  for (const auto& [worker, absence] : absent_) {
    const absl::Time end =
        has_whole_state ? absence.expected_until : absence.since + context_->timeouts.rejoin;
    if (context_->now >= end || output_.HasExited(absence.seat.stored.id())) {
      given_up.push_back(worker);
    }
  }
  for (const std::string& worker : given_up) GiveUpOn(worker);
  if (absent_.empty()) {
    const bool collected = has_whole_state || output_.CollectFromLostSeats(last_loss_);
    return collected ? "" : "looking for the checkpoints of lost workers";
  }
  if (!has_whole_state) output_.CollectFromLostSeats(context_->now - kCollectionInterval);
  return absl::StrCat("waiting up to ", absl::FormatDuration(context_->timeouts.rejoin),
                      " for lost worker ", absent_.begin()->first,
                      absent_.size() > 1 ? absl::StrCat(" and ", absent_.size() - 1, " more") : "",
                      ", which may still hold the newest state");
}

void JobRun::GiveUpOn(const std::string& worker) {
  journal_.Change();
  last_loss_ = context_->now;
  const Absence absence = std::move(absent_.extract(worker).mapped());
  const int64_t seat = absence.seat.stored.id();
  if (absence.may_have_crashed && !output_.HasExited(seat)) {
    suspect_seat_ = std::max(suspect_seat_, seat);
  }
}

}  // namespace muster
