#include "server/core/placement/roster.h"

#include <ranges>
#include <tuple>

namespace muster {
namespace {

template <typename Eligible, typename Rank>
const Seat* Best(const Roster& roster, Eligible eligible, Rank rank) {
  const Seat* best = nullptr;
  for (const Seat& seat : roster | std::views::values) {
    if (eligible(seat) && (best == nullptr || rank(seat) > rank(*best))) best = &seat;
  }
  return best;
}

}  // namespace

const Seat* NewestHolder(const Roster& roster) {
  return Best(
      roster, [](const Seat& seat) { return seat.holds_state(); },
      [](const Seat& seat) { return std::tuple(seat.step(), !seat.leaving()); });
}

const Seat* ReferenceSeat(const Roster& roster) {
  // A member that has yet to report, after a restart, still outranks a newcomer.
  const Seat* best = Best(
      roster, [](const Seat& seat) { return seat.loaded() || seat.stored.member(); },
      [](const Seat& seat) {
        return std::tuple(seat.holds_state(), seat.stored.member(), seat.loaded());
      });
  return best != nullptr && best->loaded() ? best : nullptr;
}

void MarkSurplus(int max, Roster& roster) {
  int places = max;
  for (const bool members : {true, false}) {
    for (Seat& seat : roster | std::views::values) {
      const bool takes_a_place = !seat.stored.draining() && !seat.preempted;
      if (seat.stored.member() == members && takes_a_place) seat.surplus = --places < 0;
    }
  }
}

std::string_view DeviceKind(std::string_view device) { return device.substr(0, device.find(':')); }

}  // namespace muster
