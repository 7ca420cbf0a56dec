#include "worker/state/heal.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "common/base/status.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

// Each piece may cost a round trip, and the scratch memory must hold one.
constexpr int64_t kMostPieceBytes = 64 << 20;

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

  const bool is_behind = std::ranges::count(plan.behind, channel.rank()) > 0;
  const std::vector<NamedTensor> tensors = TensorsToSend(state, counters);
  if (tensors.empty()) before_last();
  for (const NamedTensor& tensor : tensors) {
    if (&tensor == &tensors.back()) before_last();
    const bool wanted = is_behind && !(plan.has_frozen && tensor.role == TensorRole::kFixed);
    for (const Range range : Pieces(tensor.values.numel(), kMostPieceBytes)) {
      const Piece piece{plan.donor, plan.behind,
                        wanted || channel.rank() == plan.donor ? Slice(tensor.values, range)
                                                               : Slice(scratch, {0, range.size()})};
      MUSTER_RETURN_IF_ERROR(channel.Move({&piece, 1}));
    }
  }
  if (!plan.writes_counters) return absl::OkStatus();
  state.set_counters(counters);
  state.set_last_change(change);
  if (balance.lanes_size() > 0) state.set_balance(std::move(balance));
  return absl::OkStatus();
}

}  // namespace muster
