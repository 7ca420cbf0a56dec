#include "worker/averaging/handover.h"

#include <algorithm>

#include "common/base/status.h"
#include "worker/base/allocate.h"

namespace muster {
namespace {

struct PartitionMove {
  int partition;
  int from;
  int to;
};

// A worker that neither sends nor receives passes a tensor of the right size all the same.
absl::Status CopyTensor(const RoundContext& context, const at::Tensor& tensor, int from,
                        std::span<const int> to) {
  const bool receives = std::ranges::count(to, context.rank) > 0;
  const at::Tensor on_host = receives || context.rank == from ? tensor.cpu() : tensor;
  MUSTER_RETURN_IF_ERROR(
      context.transport.Copy(on_host.data_ptr(), static_cast<int64_t>(tensor.nbytes()), from, to));
  if (receives && !tensor.is_cpu()) tensor.copy_(on_host);
  return absl::OkStatus();
}

absl::Status CopyMessage(const RoundContext& context, google::protobuf::MessageLite& message,
                         int from, std::span<const int> to) {
  std::string bytes = context.rank == from ? message.SerializeAsString() : "";
  auto size = static_cast<double>(bytes.size());
  MUSTER_RETURN_IF_ERROR(context.transport.Sum({&size, 1}));
  bytes.resize(static_cast<size_t>(size));
  MUSTER_RETURN_IF_ERROR(context.transport.Copy(bytes.data(), std::ssize(bytes), from, to));
  if (std::ranges::count(to, context.rank) == 0 || message.ParseFromString(bytes))
    return absl::OkStatus();
  return absl::AbortedError("a peer's state is torn");
}

// Returns what this worker has received, on the host.
absl::StatusOr<LocalStates> MakeMoves(const RoundContext& context, const AveragingState& state,
                                      std::span<const PartitionMove> moves) {
  // For each move, which vectors there are, and then Adam's t.
  constexpr size_t kHeader = LocalState::kSlots + 1;
  std::vector<double> headers(moves.size() * kHeader);
  for (size_t index = 0; index < moves.size(); ++index) {
    const auto found = state.local.find(moves[index].partition);
    if (moves[index].from != context.rank || found == state.local.end()) continue;
    double* updates = std::ranges::transform(found->second.vectors, &headers[index * kHeader],
                                             &at::Tensor::defined)
                          .out;
    *updates = static_cast<double>(found->second.updates);
  }
  MUSTER_RETURN_IF_ERROR(context.transport.Sum(headers));

  LocalStates received;
  for (size_t index = 0; index < moves.size(); ++index) {
    const auto& [partition, from, to] = moves[index];
    for (int slot = 0; slot < LocalState::kSlots; ++slot) {
      if (headers[index * kHeader + slot] == 0) continue;
      at::Tensor vector = state.shared.flat()[0];
      if (context.rank == from) vector = state.local.at(partition).vectors[slot];
      if (context.rank == to) {
        vector = AllocateZeros(vector.numel(), at::kFloat, at::kCPU);
        received[partition].vectors[slot] = vector;
        received[partition].updates = static_cast<int64_t>(headers[(index + 1) * kHeader - 1]);
      }
      MUSTER_RETURN_IF_ERROR(CopyTensor(context, vector, from, {&to, 1}));
    }
  }
  return received;
}

}  // namespace

absl::Status CopySharedState(const RoundContext& context, AveragingState& state) {
  const stored::v1::Generation& generation = context.generation;
  const int donor = generation.donor();
  std::vector<int> behind;
  for (int rank = 0; rank < generation.members_size(); ++rank) {
    if (generation.members(rank).behind()) behind.push_back(rank);
  }
  stored::v1::Counters counters = state.shared.counters();
  stored::v1::Balance balance =
      state.shared.balance() ? *state.shared.balance() : stored::v1::Balance();
  MUSTER_RETURN_IF_ERROR(CopyMessage(context, counters, donor, behind));
  if (counters.step() != generation.step()) {
    return absl::AbortedError("the donor's state is not the one that the plan names");
  }
  state.shared.set_counters(counters);
  if (context.workload.lanes != nullptr) {
    MUSTER_RETURN_IF_ERROR(CopyMessage(context, balance, donor, behind));
    state.shared.set_balance(std::move(balance));
  }

  // The flat vectors go whole, since each call may cost a round trip.
  std::vector<at::Tensor> tensors(state.shared.flat().begin(), state.shared.flat().end());
  if (!state.shared.has_moments()) tensors.resize(1);
  if (state.momentum.defined()) tensors.push_back(state.momentum);
  for (const GraphTensor& tensor : context.workload.model.training.tensors) {
    const auto found = state.shared.tensors().find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == state.shared.tensors().end()) continue;
    tensors.push_back(found->second);
  }
  context.Enter(Phase::kHeal, generation.step());
  for (const at::Tensor& tensor : tensors) {
    MUSTER_RETURN_IF_ERROR(CopyTensor(context, tensor, donor, behind));
  }
  return absl::OkStatus();
}

absl::Status PlaceLocalStates(const RoundContext& context, AveragingState& state) {
  const auto& members = context.generation.members();
  std::map<int, int> holders;
  for (int rank = 0; rank < members.size(); ++rank) {
    for (const int partition : members[rank].held()) holders.emplace(partition, rank);
  }
  std::vector<PartitionMove> moves;
  for (int rank = 0; rank < members.size(); ++rank) {
    for (const int partition : members[rank].partitions()) {
      if (!holders.contains(partition) || std::ranges::count(members[rank].held(), partition) > 0)
        continue;
      moves.push_back({partition, holders[partition], rank});
    }
  }
  if (!moves.empty()) {
    context.Enter(Phase::kReshard, context.generation.step());
    MUSTER_ASSIGN_OR_RETURN(LocalStates received, MakeMoves(context, state, moves));
    state.local.merge(received);
    double meeting = 0;
    MUSTER_RETURN_IF_ERROR(context.transport.Sum({&meeting, 1}));
  }
  std::erase_if(state.local, [&](const auto& entry) {
    return std::ranges::count(context.member().partitions(), entry.first) == 0;
  });
  return absl::OkStatus();
}

absl::StatusOr<LocalStates> GatherLocalStates(const RoundContext& context,
                                              const AveragingState& state) {
  if (context.workload.spec.data().has_private_()) return LocalStates();
  std::vector<PartitionMove> moves;
  for (int rank = 1; rank < context.generation.members_size(); ++rank) {
    for (const int partition : context.generation.members(rank).partitions()) {
      moves.push_back({partition, rank, 0});
    }
  }
  context.Enter(Phase::kGather, state.shared.counters().step());
  MUSTER_ASSIGN_OR_RETURN(LocalStates all, MakeMoves(context, state, moves));
  if (context.rank == 0) all.insert(state.local.begin(), state.local.end());
  return all;
}

}  // namespace muster
