// What a job needs beyond the one recovery path if no single seat holds its state: even saving it,
// or letting a worker go, takes a generation.
#include <algorithm>
#include <ranges>

#include "server/core/job_run.h"
#include "server/core/placement/holders.h"

namespace muster {

const Seat* JobRun::Holder() const { return FindHolder(roster_, sharded()); }

bool JobRun::CanHandOver() const {
  const auto stayers = std::ranges::count_if(roster_ | std::views::values, [](const Seat& seat) {
    return seat.ready() && !seat.leaving();
  });
  return job().generation() > 0 && stayers >= (sharded() ? job().spec().workers().min() : 1);
}

// They have gone through steps that will now be done again. A new seat makes them forget all that.
void JobRun::ForgetFragments() {
  if (!sharded() || Holder() != nullptr) return;
  bool any = false;
  for (auto& [worker, seat] : roster_) {
    if (!seat.holds_state()) continue;
    any = true;
    seat = {.stored = seat.stored,
            .since = context_->now,
            .surplus = seat.surplus,
            .preempted = seat.preempted};
    seat.stored.set_member(false);
    OpenSeat(seat);
  }
  if (any && job().checkpoint().step() != job().step()) {
    journal_.AddEvent(v1::Event::NOTICE,
                      "no worker holds some of the shards, so the job goes back to its last "
                      "checkpoint, or to its start");
  }
}

}  // namespace muster
