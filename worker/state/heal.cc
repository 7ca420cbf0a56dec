#include "worker/state/heal.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

// Each piece may cost a round trip, and the scratch memory must hold one.
constexpr int64_t kMostPieceBytes = 64 << 20;
// Less than this is not worth a message from another peer.
constexpr int64_t kLeastShareBytes = 256;

// Each as flat bytes. Slots go whole, and not parameter by parameter.
std::vector<NamedTensor> TensorsToSend(const TrainingState& state,
                                       const stored::v1::Counters& counters) {
  std::vector<NamedTensor> tensors;
  const auto add = [&](const at::Tensor& values, TensorRole role) {
    tensors.push_back({.values = values.view(-1).view(at::kByte), .role = role});
  };
  for (int slot = 0; slot < std::ssize(state.slots()); ++slot) {
    if (state.IsInUse(slot, counters)) add(state.slots()[slot], TensorRole::kTrained);
  }
  for (const GraphTensor& tensor : state.layout().graph().tensors) {
    const auto found = state.tensors().find(tensor.names.front());
    if (tensor.role == TensorRole::kTrained || found == state.tensors().end()) continue;
    if (found->second.numel() > 0) add(found->second, tensor.role);
  }
  return tensors;
}

// Returns those of `ranks` that lack the frozen tensors, or only the first `most` of them.
absl::StatusOr<std::vector<int>> FindLackingFrozen(const Channel& channel, const HealPlan& plan,
                                                   std::span<const int> ranks, size_t most) {
  std::vector<int> lacking;
  for (const int rank : ranks) {
    bool has_frozen = plan.has_frozen;
    MUSTER_RETURN_IF_ERROR(channel.Share(&has_frozen, sizeof(has_frozen), rank));
    if (!has_frozen) lacking.push_back(rank);
    if (lacking.size() == most) break;
  }
  return lacking;
}

absl::Status Broadcast(const Channel& channel, const HealPlan& plan, const NamedTensor& tensor,
                       const at::Tensor& scratch) {
  const bool is_behind = std::ranges::count(plan.behind, channel.rank()) > 0;
  const bool wanted = is_behind && !(plan.has_frozen && tensor.role == TensorRole::kFixed);
  for (const Range range : Pieces(tensor.values.numel(), kMostPieceBytes)) {
    const Piece piece{plan.donor, plan.behind,
                      wanted || channel.rank() == plan.donor ? Slice(tensor.values, range)
                                                             : Slice(scratch, {0, range.size()})};
    MUSTER_RETURN_IF_ERROR(channel.Move({&piece, 1}));
  }
  return absl::OkStatus();
}

absl::Status DrawFromAll(const Channel& channel, std::span<const int> senders,
                         std::span<const int> joiners, const at::Tensor& bytes) {
  for (const Range range : Pieces(bytes.numel(), kMostPieceBytes)) {
    std::vector<Piece> pieces;
    for (int index = 0; index < std::ssize(senders); ++index) {
      const Range share = Share(range.size(), index, std::ssize(senders), kLeastShareBytes);
      if (share.size() == 0) continue;
      const at::Tensor values = Slice(Slice(bytes, range), share);
      for (const int joiner : joiners) pieces.push_back({senders[index], {joiner}, values});
    }
    MUSTER_RETURN_IF_ERROR(channel.Move(pieces));
  }
  return absl::OkStatus();
}

}  // namespace

at::Tensor AllocateScratch(const TrainingState& state, at::Device device) {
  int64_t bytes = 0;
  for (const NamedTensor& tensor : TensorsToSend(state, {})) {
    bytes = std::clamp(tensor.values.numel(), bytes, kMostPieceBytes);
  }
  return at::empty({bytes}, at::TensorOptions(device).dtype(at::kByte));
}

absl::Status Heal(const Channel& channel, const HealPlan& plan, TrainingState& state,
                  const at::Tensor& scratch, absl::FunctionRef<void()> before_last) {
  stored::v1::Counters counters = state.counters();
  Change change = state.last_change();
  stored::v1::Balance balance = state.balance() ? *state.balance() : stored::v1::Balance();
  MUSTER_RETURN_IF_ERROR(channel.Share(counters, plan.donor));
  if (counters.step() != plan.step) {
    return absl::AbortedError("the donor's state is not the one that the plan names");
  }
  MUSTER_RETURN_IF_ERROR(channel.Share(&change, sizeof(change), plan.donor));
  MUSTER_RETURN_IF_ERROR(channel.Share(balance, plan.donor));

  std::vector<NamedTensor> tensors = TensorsToSend(state, counters);
  const auto is_frozen = [](const NamedTensor& it) { return it.role == TensorRole::kFixed; };
  const bool draws = !plan.joiners.empty();
  std::vector<int> lacking;
  if (std::ranges::any_of(tensors, is_frozen)) {
    // A broadcast reaches all, so it is enough to know of one.
    MUSTER_ASSIGN_OR_RETURN(lacking,
                            FindLackingFrozen(channel, plan, draws ? plan.joiners : plan.behind,
                                              draws ? plan.joiners.size() : 1));
  }
  if (lacking.empty()) std::erase_if(tensors, is_frozen);
  if (tensors.empty()) before_last();
  for (const NamedTensor& tensor : tensors) {
    if (&tensor == &tensors.back()) before_last();
    MUSTER_RETURN_IF_ERROR(draws ? DrawFromAll(channel, plan.senders,
                                               is_frozen(tensor) ? lacking : plan.joiners,
                                               tensor.values)
                                 : Broadcast(channel, plan, tensor, scratch));
  }
  if (!plan.writes_counters) return absl::OkStatus();
  state.set_counters(counters);
  state.set_last_change(change);
  if (balance.lanes_size() > 0) state.set_balance(std::move(balance));
  return absl::OkStatus();
}

}  // namespace muster
