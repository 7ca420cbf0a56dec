#include "worker/state/shard_layout.h"

#include <algorithm>

namespace muster {
namespace {

int64_t BlockSize(Range layer, int shards) {
  return Share(layer.size(), 0, shards, kLineFloats).size();
}

}  // namespace

ShardLayout::ShardLayout(const FlatLayout* flat, int shards) : flat_(flat), shards_(shards) {
  for (int layer = 0; layer < std::ssize(flat->graph().layers); ++layer) {
    offsets_.push_back(offsets_.back() + BlockSize(flat->RangeOf(layer), shards));
  }
}

Range ShardLayout::Owned(Range layer, int shard, int shards) {
  const int64_t block = BlockSize(layer, shards);
  const auto cut = [&](int index) { return std::min(layer.begin + index * block, layer.end); };
  return {cut(shard), cut(shard + 1)};
}

Range ShardLayout::Locate(int layer, int shard, Range part) const {
  const int64_t begin = Block(layer).begin + part.begin - Owned(layer, shard).begin;
  return {begin, begin + part.size()};
}

Range ShardLayout::Within(int shard, Range range) const {
  const auto place_of = [&](int64_t flat) {
    for (int layer = 0; layer < layers(); ++layer) {
      if (flat >= flat_->RangeOf(layer).end) continue;
      const Range owned = Owned(layer, shard);
      return Block(layer).begin + std::clamp<int64_t>(flat - owned.begin, 0, owned.size());
    }
    return size();
  };
  return {place_of(range.begin), place_of(range.end)};
}

}  // namespace muster
