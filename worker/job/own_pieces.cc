#include "worker/job/own_pieces.h"

#include <algorithm>
#include <map>

#include "worker/base/slice.h"

namespace muster {
namespace {

// For each shard, the holder that saves it. Each rank gets as few as it can.
std::vector<int> ChooseWriters(const Placement& placement) {
  std::vector<int> writers;
  std::map<int, int> load;
  for (const std::set<int>& holders : placement) {
    writers.push_back(*std::ranges::min_element(holders, {}, [&](int rank) { return load[rank]; }));
    ++load[writers.back()];
  }
  return writers;
}

void AddPiecesOfShard(const ShardLayout& layout, const Shard& shard,
                      std::vector<TensorPiece>& pieces) {
  const FlatLayout& flat = layout.flat();
  for (int slot = 0; slot < flat.step_slots(); ++slot) {
    for (const FlatLayout::Entry& entry : flat.entries()) {
      const Range owned = Overlap(entry.values(), layout.Owned(entry.layer, shard.index));
      // A tensor with no elements must be in the files too.
      if (owned.size() == 0 && (entry.size > 0 || shard.index > 0)) continue;
      const Range place = owned.size() > 0 ? layout.Locate(entry.layer, shard.index, owned) : Range();
      pieces.push_back({.part = slot == 0 ? TensorPiece::Part::kModel : TensorPiece::Part::kOptimizer,
                        .names = flat.NamesOf(entry, slot),
                        .shape = flat.graph().tensors[entry.tensor].shape,
                        .begin = owned.begin - entry.range.begin,
                        .values = Slice(shard.slots[slot], place)});
    }
  }
}

void AddWholeTensors(TensorPiece::Part part, std::span<const NamedTensor> tensors,
                     std::vector<TensorPiece>& pieces) {
  for (const NamedTensor& tensor : tensors) {
    pieces.push_back(
        {part, tensor.names, tensor.values.sizes().vec(), tensor.role, /*begin=*/0, tensor.values});
  }
}

}  // namespace

std::vector<TensorPiece> OwnPieces(const DeviceContext& device) {
  const int rank = device.collective.rank();
  const std::vector<int> writers = ChooseWriters(device.shards->placement);
  std::vector<TensorPiece> pieces;
  for (const Shard& shard : device.shards->held) {
    if (writers[shard.index] == rank) AddPiecesOfShard(*device.shards->layout, shard, pieces);
  }
  if (rank != 0) return pieces;
  // Every device has the tensors that are not in shards.
  const Snapshot replicated = device.state.View();
  AddWholeTensors(TensorPiece::Part::kModel, replicated.model, pieces);
  AddWholeTensors(TensorPiece::Part::kOptimizer, replicated.optimizer, pieces);
  return pieces;
}

}  // namespace muster
