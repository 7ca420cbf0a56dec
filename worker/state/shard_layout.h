#pragma once

#include <cstdint>
#include <vector>

#include "worker/state/flat_layout.h"

namespace muster {

// A flat layout cut into shards. Each layer is padded and cut into equal blocks, and a shard is one
// block of every layer. So one all-gather brings a layer together, whatever its size.
class ShardLayout {
 public:
  ShardLayout(const FlatLayout* flat, int shards);

  const FlatLayout& flat() const { return *flat_; }
  int shards() const { return shards_; }
  int layers() const { return static_cast<int>(offsets_.size()) - 1; }
  // The number of floats in one slot of one shard.
  int64_t size() const { return offsets_.back(); }

  // Where any shard keeps its block of the layer.
  Range Block(int layer) const { return {offsets_[layer], offsets_[layer + 1]}; }
  // What that block holds of the flat layout. The last ones may hold less, or nothing.
  Range Owned(int layer, int shard) const { return Owned(flat_->RangeOf(layer), shard, shards_); }
  // The same for any cut, given the layer's range.
  static Range Owned(Range layer, int shard, int shards);
  // Where a shard keeps `part` of what it owns of the layer.
  Range Locate(int layer, int shard, Range part) const;
  // Where a shard keeps what it owns of any range of the flat layout, with the padding in between.
  Range Within(int shard, Range range) const;
  // The shard that owns this place in the layer.
  int OwnerOf(int layer, int64_t place) const {
    return static_cast<int>((place - flat_->RangeOf(layer).begin) / Block(layer).size());
  }

 private:
  const FlatLayout* flat_;
  int shards_;
  std::vector<int64_t> offsets_ = {0};
};

}  // namespace muster
