#include "server/core/placement/holders.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

namespace muster {

namespace {

// Says which cut of a sharded state the seats hold in full between them.
struct Coverage {
  // A seat with shards of `cut` at their newest step; null if no cut is whole. Any others are one
  // step or round behind at most, and can catch up from this one.
  const Seat* holder = nullptr;
  int64_t cut = 0;
};

// Finds the newest cut of which every shard has a holder.
Coverage FindCoverage(const Roster& roster) {
  struct Cut {
    // Groups of different sizes cut the state into different numbers of shards.
    std::map<int, std::set<int>> held_by_number;
    const Seat* newest = nullptr;
  };
  const auto rank = [](const Seat& seat) { return std::tuple(seat.step(), !seat.leaving()); };
  std::map<int64_t, Cut> cuts;
  for (const Seat& seat : roster | std::views::values) {
    if (!seat.holds_state()) continue;
    for (const stored::v1::Holding& holding : seat.report.holdings()) {
      Cut& cut = cuts[holding.cut()];
      cut.held_by_number[holding.shards()].insert(holding.shard());
      if (cut.newest == nullptr || rank(seat) > rank(*cut.newest)) cut.newest = &seat;
    }
  }
  // A cut is made from the newest state, so a later one is never at an earlier step.
  for (const auto& [number, cut] : cuts | std::views::reverse) {
    for (const auto& [shards, held] : cut.held_by_number) {
      if (std::ssize(held) == shards) return {cut.newest, number};
    }
  }
  return {};
}

bool HoldsShardsOf(const Seat& seat, int64_t cut) {
  return std::ranges::count(seat.report.holdings(), cut, &stored::v1::Holding::cut) > 0;
}

}  // namespace

const Seat* FindHolder(const Roster& roster, bool sharded) {
  return sharded ? FindCoverage(roster).holder : NewestHolder(roster);
}

std::set<const Seat*> NeededLeavers(const Roster& roster, bool sharded) {
  std::set<const Seat*> needed;
  if (!sharded) {
    if (const Seat* holder = NewestHolder(roster); holder != nullptr && holder->leaving())
      needed.insert(holder);
    for (const Seat& seat : roster | std::views::values) {
      if (seat.leaving() && seat.holds_state() && !seat.report.partitions().empty())
        needed.insert(&seat);
    }
    return needed;
  }
  const Coverage coverage = FindCoverage(roster);
  for (const Seat& seat : roster | std::views::values) {
    if (coverage.holder != nullptr && seat.leaving() && HoldsShardsOf(seat, coverage.cut)) {
      needed.insert(&seat);
    }
  }
  return needed;
}

void DescribeShards(const Roster& roster, stored::v1::Generation& generation) {
  generation.set_cut(FindCoverage(roster).cut);
  for (auto& member : *generation.mutable_members()) {
    for (const stored::v1::Holding& holding : roster.at(member.worker()).report.holdings()) {
      if (holding.cut() == generation.cut()) *member.add_holdings() = holding;
    }
  }
}

}  // namespace muster
