#include "server/core/placement/shards.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

namespace muster {

Coverage FindCoverage(const Roster& roster) {
  struct Cut {
    int shards = 0;
    std::set<int> held;
    const Seat* newest = nullptr;
  };
  const auto rank = [](const Seat& seat) { return std::tuple(seat.step(), !seat.leaving()); };
  std::map<int64_t, Cut> cuts;
  for (const Seat& seat : roster | std::views::values) {
    if (!seat.holds_state()) continue;
    for (const stored::v1::Holding& holding : seat.report.holdings()) {
      Cut& cut = cuts[holding.cut()];
      cut.shards = holding.shards();
      cut.held.insert(holding.shard());
      if (cut.newest == nullptr || rank(seat) > rank(*cut.newest)) cut.newest = &seat;
    }
  }
  // A cut is made from the newest state, so a later one is never at an earlier step.
  for (const auto& [number, cut] : cuts | std::views::reverse) {
    if (std::ssize(cut.held) == cut.shards) return {cut.newest, number};
  }
  return {};
}

bool HoldsShardsOf(const Seat& seat, int64_t cut) {
  return std::ranges::count(seat.report.holdings(), cut, &stored::v1::Holding::cut) > 0;
}

}  // namespace muster
