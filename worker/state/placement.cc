#include "worker/state/placement.h"

namespace muster {

Placement PlaceShards(std::span<const int> device_counts, bool redundancy) {
  Placement placement;
  for (size_t worker = 0; worker < device_counts.size(); ++worker) {
    const size_t next = (worker + 1) % device_counts.size();
    const int first = static_cast<int>(placement.size());
    const int first_of_next = next == 0 ? 0 : first + device_counts[worker];
    for (int device = 0; device < device_counts[worker]; ++device) {
      std::set<int>& ranks = placement.emplace_back(std::set{first + device});
      if (redundancy && next != worker) ranks.insert(first_of_next + device % device_counts[next]);
    }
  }
  return placement;
}

Placement FindShards(const stored::v1::Generation& generation) {
  Placement placement;
  int first_rank = 0;
  for (const auto& member : generation.members()) {
    for (const stored::v1::Holding& holding : member.holdings()) {
      placement.resize(holding.shards());
      placement.at(holding.shard()).insert(first_rank + holding.device());
    }
    first_rank += member.devices();
  }
  return placement;
}

}  // namespace muster
