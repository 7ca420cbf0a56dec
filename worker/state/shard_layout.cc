#include "worker/state/shard_layout.h"

#include <algorithm>

namespace muster {

ShardLayout::ShardLayout(const FlatLayout* flat, int shards) : flat_(flat), shards_(shards) {
  for (int layer = 0; layer < std::ssize(flat->graph().layers); ++layer) {
    offsets_.push_back(offsets_.back() +
                       Share(flat->RangeOf(layer).size(), 0, shards, kLineFloats).size());
  }
}

Range ShardLayout::Owned(int layer, int shard) const {
  const Range whole = flat_->RangeOf(layer);
  const auto cut = [&](int index) {
    return std::min(whole.begin + index * Block(layer).size(), whole.end);
  };
  return {cut(shard), cut(shard + 1)};
}

Range ShardLayout::Locate(int layer, int shard, Range part) const {
  const int64_t begin = Block(layer).begin + part.begin - Owned(layer, shard).begin;
  return {begin, begin + part.size()};
}

}  // namespace muster
