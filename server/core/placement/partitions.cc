#include "server/core/placement/partitions.h"

#include <algorithm>
#include <set>
#include <vector>

namespace muster {
namespace {

using Member = stored::v1::Generation::Member;

void PlaceAtSites(stored::v1::Generation& generation) {
  const auto& sites = generation.spec().data().private_().sites();
  for (Member& member : *generation.mutable_members()) {
    const auto site = std::ranges::find(sites, member.worker());
    member.add_partitions(static_cast<int>(site - sites.begin()));
  }
}

// The members that run partitions together: a group, or else one worker.
struct Runner {
  std::vector<Member*> members;
  // How many partitions it trains at once.
  int places = 0;
  int quota = 0;
  std::set<int> partitions;
};

std::vector<Runner> FindRunners(stored::v1::Generation& generation, int partitions) {
  std::vector<Runner> runners;
  const int sharers = generation.sharers() > 0 ? generation.sharers() : generation.members_size();
  const bool grouped = generation.group_sizes_size() > 0;
  int places = 0;
  for (int rank = 0; rank < sharers;) {
    const int size = grouped ? generation.group_sizes(static_cast<int>(runners.size())) : 1;
    Runner& runner = runners.emplace_back();
    runner.places = grouped ? 1 : generation.members(rank).devices();
    places += runner.places;
    for (const int end = rank + size; rank < end; ++rank) {
      runner.members.push_back(generation.mutable_members(rank));
    }
  }
  // The first places get one more than the rest. With no sharers, each keeps all that it holds.
  int extra = partitions % places;
  for (Runner& runner : runners) {
    runner.quota = generation.sharers() == 0
                       ? partitions
                       : partitions / places * runner.places + std::clamp(extra, 0, runner.places);
    extra -= runner.places;
  }
  return runners;
}

}  // namespace

void DescribePartitions(const Roster& roster, stored::v1::Generation& generation) {
  for (Member& member : *generation.mutable_members()) {
    *member.mutable_held() = roster.at(member.worker()).report.partitions();
  }
  PlacePartitions(generation);
}

void PlacePartitions(stored::v1::Generation& generation) {
  if (generation.spec().data().has_private_()) {
    PlaceAtSites(generation);
    return;
  }
  const int partitions = generation.spec().data().partitions();
  std::vector<Runner> runners = FindRunners(generation, partitions);
  std::set<int> free;
  for (int partition = 0; partition < partitions; ++partition) free.insert(free.end(), partition);
  for (Runner& runner : runners) {
    for (const Member* member : runner.members) {
      for (const int held : member->held()) {
        if (std::ssize(runner.partitions) < runner.quota)
          runner.partitions.insert(free.extract(held));
      }
    }
  }
  for (Runner& runner : runners) {
    while (generation.sharers() > 0 && std::ssize(runner.partitions) < runner.quota) {
      runner.partitions.insert(free.extract(free.begin()));
    }
    for (Member* member : runner.members) {
      member->mutable_partitions()->Assign(runner.partitions.begin(), runner.partitions.end());
    }
  }
}

}  // namespace muster
