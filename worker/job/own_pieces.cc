#include "worker/job/own_pieces.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <absl/log/absl_log.h>
#include <c10/util/accumulate.h>

#include "common/base/status.h"
#include "muster/protocol/v1/session.pb.h"
#include "worker/base/allocate.h"
#include "worker/base/slice.h"
#include "worker/state/checkpoint/tensor_files.h"

namespace muster {
namespace {

// For each shard of one whole set, the rank that saves it. Groups of equal size take turns.
std::vector<int> ChooseWriters(const Placement& placement) {
  std::map<int, std::map<int, std::vector<int>>> trainers_by_number;
  for (const ShardPlace& place : placement) {
    if (!place.is_copy) trainers_by_number[place.shards][place.shard].push_back(place.rank);
  }
  std::vector<int> writers;
  for (const auto& [shards, trainers] : trainers_by_number | std::views::reverse) {
    if (std::ssize(trainers) < shards) continue;
    for (const auto& [shard, ranks] : trainers) writers.push_back(ranks[shard % ranks.size()]);
    break;
  }
  return writers;
}

TensorPiece::Part PartOf(const FlatLayout& flat, SlotId id) {
  if (id.IsOfRounds(flat)) return TensorPiece::Part::kRounds;
  return id.slot > 0 ? TensorPiece::Part::kOptimizer : TensorPiece::Part::kModel;
}

void AddPiecesOfSlot(const DeviceShards& shards, const Shard& shard, SlotId id,
                     std::vector<TensorPiece>& pieces) {
  const at::Tensor slot = shard.Find(id);
  const ShardLayout& layout = shards.LayoutOf(id);
  if (!slot.defined()) return;
  for (const FlatLayout::Entry& entry : layout.flat().entries()) {
    const Range owned = Overlap(entry.values(), layout.Owned(entry.layer, shard.index));
    // A tensor with no elements must be in the files too.
    if (owned.size() == 0 && (entry.size > 0 || shard.index > 0)) continue;
    const GraphTensor& tensor = layout.flat().graph().tensors[entry.tensor];
    TensorPiece& piece =
        pieces.emplace_back(PartOf(shards.layout.flat(), id),
                            id.NamesOf(shards.layout.flat(), entry), tensor.shape, tensor.role);
    if (owned.size() == 0) {
      piece.values = slot.new_empty({0}, id.slot == SlotId::kFrozen ? tensor.type : at::kFloat);
      continue;
    }
    piece.begin = owned.begin - entry.range.begin;
    piece.values = Slice(slot, layout.Locate(entry.layer, shard.index, owned));
    if (id.slot != SlotId::kFrozen) continue;
    // The slot has the tensor's bytes, which may end within its last float.
    piece.values = piece.values.view(tensor.type);
    piece.begin = piece.begin * slot.element_size() / piece.values.element_size();
    const int64_t left = c10::multiply_integers(tensor.shape) - piece.begin;
    piece.values = Slice(piece.values, {0, std::min(left, piece.values.numel())});
  }
}

void AddSharedSlots(const TrainingState& state, const stored::v1::Counters& counters,
                    const DeviceShards& shards, const Shard& shard,
                    std::vector<TensorPiece>& pieces) {
  for (int slot = 0; slot < state.layout().slots(); ++slot) {
    if (state.IsInUse(slot, counters)) AddPiecesOfSlot(shards, shard, {slot}, pieces);
  }
  AddPiecesOfSlot(shards, shard, {SlotId::kFrozen}, pieces);
}

void AddPartitions(const DeviceShards& shards, const Shard& shard,
                   std::vector<TensorPiece>& pieces) {
  for (const int partition : shard.partitions | std::views::keys) {
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      AddPiecesOfSlot(shards, shard, {slot, partition}, pieces);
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

std::optional<StatePart> PartOfDevice(const DeviceContext& device,
                                      const stored::v1::Counters& counters) {
  const TrainingState& state = device.state;
  const int rank = device.collective.rank();
  const DeviceShards& shards = *device.shards;
  const std::vector<int> writers = ChooseWriters(shards.placement);
  if (writers.empty()) return std::nullopt;
  StatePart part{device.channel(), device.collective.size(), {}, counters};
  std::vector<TensorPiece>& pieces = part.pieces;
  for (const Shard& shard : shards.held) {
    if (shard.is_copy) continue;
    if (std::ranges::count(writers, rank) > 0)
      AddSharedSlots(state, counters, shards, shard, pieces);
    // Only one group has a partition.
    AddPartitions(shards, shard, pieces);
    for (const auto& [partition, local] : shard.partitions) {
      const NamedTensor updates = UpdatesOf(partition, local);
      if (shard.index == 0) AddWholeTensors(TensorPiece::Part::kRounds, {&updates, 1}, pieces);
    }
  }
  if (rank != 0) return part;
  part.balance = state.balance();
  // Every device has the tensors that are not in shards.
  const Snapshot replicated = state.View();
  AddWholeTensors(TensorPiece::Part::kModel, replicated.model, pieces);
  AddWholeTensors(TensorPiece::Part::kOptimizer, replicated.optimizer, pieces);
  return part;
}

std::vector<TensorPiece> HeldPieces(const TrainingState& state, const DeviceShards& shards) {
  std::vector<TensorPiece> pieces;
  for (const Shard& shard : shards.held) {
    AddSharedSlots(state, state.counters(), shards, shard, pieces);
    AddPartitions(shards, shard, pieces);
  }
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
      AllocateZeros(1, at::kFloat, device.channel().device()).fill_(read.ok() ? 0 : 1);
  MUSTER_RETURN_IF_ERROR(device.collective.AllReduce(failures, ReduceOp::kSum));
  return failures.item<float>() == 0;
}

}  // namespace muster
