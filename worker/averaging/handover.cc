#include "worker/averaging/handover.h"

#include <algorithm>

#include "common/base/status.h"
#include "worker/base/allocate.h"

namespace muster {
namespace {

// Returns what this worker has received, on the host.
absl::StatusOr<PartitionStates> MakeMoves(const RoundContext& context, const TrainingState& state,
                                          std::span<const PartitionMove> moves) {
  // For each move, which slots there are, and then Adam's t.
  constexpr size_t kHeader = PartitionState::kSlots + 1;
  std::vector<double> headers(moves.size() * kHeader);
  for (size_t index = 0; index < moves.size(); ++index) {
    const auto found = state.partitions.find(moves[index].partition);
    if (moves[index].from != context.rank() || found == state.partitions.end()) continue;
    double* updates =
        std::ranges::transform(found->second.slots, &headers[index * kHeader], &at::Tensor::defined)
            .out;
    *updates = static_cast<double>(found->second.updates);
  }
  MUSTER_RETURN_IF_ERROR(context.Sum(headers));

  PartitionStates received;
  for (size_t index = 0; index < moves.size(); ++index) {
    const auto& [partition, from, to] = moves[index];
    for (int slot = 0; slot < PartitionState::kSlots; ++slot) {
      if (headers[index * kHeader + slot] == 0) continue;
      at::Tensor vector = state.weights();
      if (context.rank() == from) vector = state.partitions.at(partition).slots[slot];
      if (context.rank() == to) {
        vector = AllocateZeros(vector.numel(), at::kFloat, at::kCPU);
        received[partition].slots[slot] = vector;
        received[partition].updates = static_cast<int64_t>(headers[(index + 1) * kHeader - 1]);
      }
      const Piece piece{from, {to}, vector};
      MUSTER_RETURN_IF_ERROR(context.channel().Move({&piece, 1}));
    }
  }
  return received;
}

}  // namespace

absl::Status PlacePartitionStates(const RoundContext& context, TrainingState& state) {
  const std::vector<PartitionMove> moves = context.topology.MovesToRunners();
  if (!moves.empty()) {
    context.Enter(Phase::kReshard, context.generation.step());
    MUSTER_ASSIGN_OR_RETURN(PartitionStates received, MakeMoves(context, state, moves));
    state.partitions.merge(received);
    double meeting = 0;
    MUSTER_RETURN_IF_ERROR(context.Sum({&meeting, 1}));
  }
  std::erase_if(state.partitions, [&](const auto& entry) {
    return std::ranges::count(context.member().partitions(), entry.first) == 0;
  });
  return absl::OkStatus();
}

absl::StatusOr<PartitionStates> GatherPartitionStates(const RoundContext& context,
                                                      const TrainingState& state) {
  if (context.workload.spec.data().has_private_()) return PartitionStates();
  context.Enter(Phase::kGather, state.counters().step());
  MUSTER_ASSIGN_OR_RETURN(PartitionStates all,
                          MakeMoves(context, state, context.topology.MovesToFirstWorker()));
  if (context.rank() == 0) all.insert(state.partitions.begin(), state.partitions.end());
  return all;
}

}  // namespace muster
