#include "worker/job/own_pieces.h"

#include <algorithm>
#include <map>

#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "muster/protocol/v1/session.pb.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/state/checkpoint/tensor_files.h"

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
      const Range place =
          owned.size() > 0 ? layout.Locate(entry.layer, shard.index, owned) : Range();
      pieces.push_back(
          {.part = slot == 0 ? TensorPiece::Part::kModel : TensorPiece::Part::kOptimizer,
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

absl::Status ReadIfSame(const DeviceContext& device, const protocol::v1::WrittenCheckpoint& loaded,
                        std::span<const TensorPiece> pieces) {
  // On another machine, the path may lead to another checkpoint.
  MUSTER_ASSIGN_OR_RETURN(const stored::v1::Manifest manifest,
                          ReadManifestOrUnconfirmed(loaded.folder()));
  if (manifest.crc32c() != loaded.manifest().crc32c()) {
    return Refused(loaded.folder(), ": is not the checkpoint that the job has loaded");
  }
  return ReadPieces(loaded.folder(), pieces, device.show_activity);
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

std::vector<TensorPiece> HeldPieces(const DeviceShards& shards) {
  std::vector<TensorPiece> pieces;
  for (const Shard& shard : shards.held) AddPiecesOfShard(*shards.layout, shard, pieces);
  return pieces;
}

absl::StatusOr<bool> ReadOwnPieces(const DeviceContext& device, int loader,
                                   const std::optional<FoundCheckpoint>& checkpoint,
                                   std::span<const TensorPiece> pieces) {
  protocol::v1::WrittenCheckpoint loaded;
  if (checkpoint) {
    loaded.set_folder(checkpoint->folder);
    loaded.mutable_manifest()->set_crc32c(checkpoint->manifest.crc32c());
  }
  MUSTER_RETURN_IF_ERROR(device.channel().Share(loaded, loader));
  if (loaded.folder().empty()) return false;
  const absl::Status read = ReadIfSame(device, loaded, pieces);
  if (!read.ok()) ABSL_LOG(INFO) << "a peer will send the checkpoint: " << read.message();
  const at::Tensor failures =
      AllocateZeros(1, at::kFloat, device.device()).fill_(read.ok() ? 0 : 1);
  MUSTER_RETURN_IF_ERROR(device.collective.AllReduce(failures, ReduceOp::kSum));
  return failures.item<float>() == 0;
}

}  // namespace muster
