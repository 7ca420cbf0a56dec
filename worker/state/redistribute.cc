#include "worker/state/redistribute.h"

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {

absl::Status Redistribute(Collective& collective, DeviceShards& shards, int buffer, int layer,
                          std::span<const Want> wants) {
  const ShardLayout& layout = *shards.layout;
  const int64_t start = layout.flat().RangeOf(layer).begin;
  const int64_t block = layout.Block(layer).size();
  const int rank = collective.rank();
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  for (const Want& want : wants) {
    for (Range left = want.range; left.size() > 0;) {
      const auto shard = static_cast<int>((left.begin - start) / block);
      const Range part = Overlap(left, layout.Owned(layer, shard));
      left.begin = part.end;
      const std::set<int>& holders = shards.placement[shard];
      const int source = holders.contains(want.rank) ? want.rank : *holders.begin();
      if (source == rank) {
        MUSTER_ASSIGN_OR_RETURN(at::Tensor values,
                                shards.Find(shard).Read(layout, buffer, layer, part));
        sends.push_back({want.rank, std::move(values)});
      }
      if (want.rank == rank) {
        const int64_t offset = part.begin - want.range.begin;
        receives.push_back({source, Slice(want.into, {offset, offset + part.size()})});
      }
    }
  }
  return collective.Exchange(sends, receives);
}

}  // namespace muster
