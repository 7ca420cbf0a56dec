// What a job needs beyond the one recovery path if no single seat holds its state: even saving it,
// or letting a worker go, takes a generation.
#include <algorithm>
#include <ranges>

#include "server/core/job_run.h"
#include "server/core/placement/shards.h"

namespace muster {

const Seat* JobRun::Holder() const {
  return sharded() ? FindCoverage(roster_).holder : NewestHolder(roster_);
}

bool JobRun::CanHandOver() const {
  const auto stayers = std::ranges::count_if(roster_ | std::views::values, [](const Seat& seat) {
    return seat.ready() && !seat.leaving();
  });
  return job().generation() > 0 && stayers >= (sharded() ? job().spec().workers().min() : 1);
}

std::set<const Seat*> JobRun::NeededLeavers() const {
  std::set<const Seat*> needed;
  if (!sharded()) {
    if (const Seat* holder = Holder(); holder != nullptr && holder->leaving())
      needed.insert(holder);
    for (const Seat& seat : roster_ | std::views::values) {
      if (seat.leaving() && seat.holds_state() && !seat.report.partitions().empty())
        needed.insert(&seat);
    }
    return needed;
  }
  const Coverage coverage = FindCoverage(roster_);
  for (const Seat& seat : roster_ | std::views::values) {
    if (coverage.holder != nullptr && seat.leaving() && HoldsShardsOf(seat, coverage.cut)) {
      needed.insert(&seat);
    }
  }
  return needed;
}

// They have gone through steps that will now be done again. A new seat makes them forget all that.
void JobRun::ForgetFragments() {
  if (!sharded() || Holder() != nullptr) return;
  bool any = false;
  for (auto& [worker, seat] : roster_) {
    if (!seat.holds_state()) continue;
    any = true;
    seat = {.stored = seat.stored, .since = context_->now, .surplus = seat.surplus};
    seat.stored.set_member(false);
    OpenSeat(seat);
  }
  if (any && job().checkpoint().step() != job().step()) {
    journal_.AddEvent(v1::Event::NOTICE,
                      "no worker holds some of the shards, so the job goes back to its last "
                      "checkpoint, or to its start");
  }
}

void JobRun::DescribeShards(stored::v1::Generation& generation) const {
  generation.set_cut(FindCoverage(roster_).cut);
  for (auto& member : *generation.mutable_members()) {
    for (const stored::v1::Holding& holding : roster_.at(member.worker()).report.holdings()) {
      if (holding.cut() == generation.cut()) *member.add_holdings() = holding;
    }
  }
}

}  // namespace muster
