#include "server/core/placement/groups.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

namespace muster {
namespace {

using Seats = std::vector<Seat*>;

// Hands out the seats that are in no group yet.
class GroupMaker {
 public:
  GroupMaker(Seats seats, int size) : free_(std::move(seats)), size_(size) {
    // Machines keep the order of their workers' names, which often tells what is near. Newcomers
    // come last on each, and so do not split those that were together.
    std::map<std::string_view, size_t> machines;
    for (const Seat* seat : free_) machines.emplace(seat->stored.machine(), machines.size());
    std::ranges::stable_sort(free_, {}, [&](const Seat* seat) {
      const auto& stored = seat->stored;
      return std::tuple(machines[stored.machine()], stored.group() == 0, stored.group(),
                        std::string_view(stored.host()));
    });
  }

  // Makes groups of the seats for which `key` is the same, as long as `least` of them are left.
  template <typename Key>
  void Gather(Key key, size_t least) {
    std::map<std::invoke_result_t<Key, const Seat&>, Seats> alike;
    for (Seat* seat : free_) alike[key(*seat)].push_back(seat);
    for (auto& [shared, seats] : alike) {
      for (auto next = seats.begin();
           shared && std::cmp_greater_equal(seats.end() - next, least);) {
        const auto end = std::ranges::next(next, static_cast<int>(size_), seats.end());
        Seats& group = groups_.emplace_back();
        for (; next != end; ++next) Move(*next, group);
      }
    }
  }

  void FillShortGroups(bool same_machine) {
    for (Seats& group : groups_) {
      for (Seat* seat : group.size() < size_ ? free_ : Seats()) {
        const bool fits =
            !same_machine || seat->stored.machine() == group.front()->stored.machine();
        if (fits && group.size() < size_) Move(seat, group);
      }
    }
  }

  // The workers of a group with fewer than `least` go to the smallest others.
  std::vector<Seats> Finish(size_t least) {
    const auto smallest = [&] { return std::ranges::min_element(groups_, {}, &Seats::size); };
    while (groups_.size() > 1 && smallest()->size() < least) {
      const Seats dissolved = *smallest();
      groups_.erase(smallest());
      for (Seat* seat : dissolved) smallest()->push_back(seat);
    }
    return std::move(groups_);
  }

 private:
  void Move(Seat* seat, Seats& group) {
    group.push_back(seat);
    std::erase(free_, seat);
  }

  Seats free_;
  size_t size_;
  std::vector<Seats> groups_;
};

std::vector<Seats> FormGroups(const Seats& seats, int size) {
  const auto machine = [](const Seat& seat) { return std::optional(seat.stored.machine()); };
  const auto earlier = [](const Seat& seat) {
    return seat.stored.group() > 0 ? std::optional(seat.stored.group()) : std::nullopt;
  };
  GroupMaker maker(seats, size);
  maker.Gather(
      [](const Seat& seat) {
        const std::pair both(seat.stored.machine(), seat.stored.group());
        return both.second > 0 ? std::optional(both) : std::nullopt;
      },
      size);
  maker.Gather(machine, size);
  maker.Gather(earlier, 1);
  maker.FillShortGroups(/*same_machine=*/true);
  maker.FillShortGroups(/*same_machine=*/false);
  maker.Gather([](const Seat& /*seat*/) { return true; }, 1);
  int least = 1;
  for (const Seat* seat : seats) least = std::max(least, seat->report.least_workers());
  return maker.Finish(std::min(least, size));
}

}  // namespace

void ArrangeGroups(Roster& roster, stored::v1::Generation& generation) {
  const auto members = generation.members();
  Seats sharers;
  std::map<const Seat*, int> old_ranks;
  for (int rank = 0; rank < generation.sharers(); ++rank) {
    sharers.push_back(&roster.at(members[rank].worker()));
    old_ranks[sharers.back()] = rank;
  }
  const int donor = generation.has_donor() ? generation.donor() : -1;
  int rank = 0;
  for (const Seats& group : FormGroups(sharers, generation.spec().group().workers())) {
    generation.add_group_sizes(static_cast<int>(group.size()));
    for (Seat* seat : group) {
      seat->stored.set_group(generation.group_sizes_size());
      if (old_ranks[seat] == donor) generation.set_donor(rank);
      *generation.mutable_members(rank++) = members[old_ranks[seat]];
    }
  }
}

}  // namespace muster
