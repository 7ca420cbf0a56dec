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

// The first devices get one more than the rest.
std::vector<int> Quotas(const stored::v1::Generation& generation, int partitions) {
  int devices = 0;
  for (int rank = 0; rank < generation.sharers(); ++rank)
    devices += generation.members(rank).devices();
  std::vector<int> quotas;
  int extra = partitions % devices;
  for (int rank = 0; rank < generation.sharers(); ++rank) {
    const int own = generation.members(rank).devices();
    quotas.push_back(partitions / devices * own + std::clamp(extra, 0, own));
    extra -= own;
  }
  return quotas;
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
  // With no sharers, each keeps all that it holds.
  const std::vector<int> quotas = generation.sharers() > 0
                                      ? Quotas(generation, partitions)
                                      : std::vector<int>(generation.members_size(), partitions);
  std::set<int> free;
  for (int partition = 0; partition < partitions; ++partition) free.insert(free.end(), partition);
  for (int rank = 0; rank < std::ssize(quotas); ++rank) {
    Member& member = *generation.mutable_members(rank);
    for (const int held : member.held()) {
      if (member.partitions_size() < quotas[rank] && free.erase(held) > 0)
        member.add_partitions(held);
    }
  }
  for (int rank = 0; rank < generation.sharers(); ++rank) {
    Member& member = *generation.mutable_members(rank);
    while (member.partitions_size() < quotas[rank])
      member.add_partitions(free.extract(free.begin()).value());
    std::ranges::sort(*member.mutable_partitions());
  }
}

}  // namespace muster
