#include "worker/state/redistribute.h"

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {

absl::Status Redistribute(const Channel& channel, DeviceShards& shards, int slot, int layer,
                          std::span<const Want> wants) {
  const ShardLayout& layout = *shards.layout;
  const int64_t start = layout.flat().RangeOf(layer).begin;
  const int64_t block = layout.Block(layer).size();
  const int rank = channel.rank();
  std::vector<Piece> pieces;
  for (const Want& want : wants) {
    for (Range left = want.range; left.size() > 0;) {
      const auto shard = static_cast<int>((left.begin - start) / block);
      const Range part = Overlap(left, layout.Owned(layer, shard));
      left.begin = part.end;
      const std::set<int>& holders = shards.placement[shard];
      const int source = holders.contains(want.rank) ? want.rank : *holders.begin();
      if (source != rank && want.rank != rank) continue;
      const int64_t offset = part.begin - want.range.begin;
      at::Tensor values;
      if (want.rank == rank) values = Slice(want.into, {offset, offset + part.size()});
      if (source == rank) {
        MUSTER_ASSIGN_OR_RETURN(const at::Tensor own,
                                shards.Find(shard).Read(layout, slot, layer, part));
        values = values.defined() ? values.copy_(own) : own;
      }
      if (source != want.rank) pieces.push_back({source, {want.rank}, values});
    }
  }
  return channel.Move(pieces);
}

}  // namespace muster
