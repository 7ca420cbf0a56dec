#include "worker/job/heal.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "common/base/status.h"

namespace muster {
namespace {

bool IsHeld(const NamedTensor& tensor, Held held) {
  return held == Held::kAllTensors ||
         (held == Held::kFrozenTensors && tensor.role == TensorRole::kFixed);
}

}  // namespace

absl::Status BroadcastBytes(const DeviceContext& context, void* bytes, size_t size, int root) {
  const at::Tensor on_host = at::from_blob(bytes, {static_cast<int64_t>(size)}, at::kByte);
  const at::Tensor on_device = on_host.to(context.device());
  MUSTER_RETURN_IF_ERROR(context.collective.Broadcast(on_device, root));
  on_host.copy_(on_device);
  return absl::OkStatus();
}

absl::Status BroadcastMessage(const DeviceContext& context, google::protobuf::MessageLite& message,
                              int root) {
  std::string bytes = context.collective.rank() == root ? message.SerializeAsString() : "";
  uint64_t size = bytes.size();
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, &size, sizeof(size), root));
  bytes.resize(size);
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, bytes.data(), size, root));
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::AbortedError("a peer's state is torn");
}

at::Tensor AllocateScratch(const TrainingState& state, Held held, at::Device device) {
  const Snapshot snapshot = state.View();
  size_t bytes = 0;
  for (const auto* part : {&snapshot.model, &snapshot.optimizer}) {
    for (const NamedTensor& tensor : *part) {
      if (IsHeld(tensor, held)) bytes = std::max(bytes, tensor.values.nbytes());
    }
  }
  return at::empty({static_cast<int64_t>(bytes)}, at::TensorOptions(device).dtype(at::kByte));
}

absl::Status Heal(const DeviceContext& context, int donor, int64_t step, Held held,
                  const at::Tensor& scratch) {
  Snapshot snapshot = context.state.View();
  Change change = context.state.last_change();
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, &change, sizeof(change), donor));
  stored::v1::Balance balance = snapshot.balance ? *snapshot.balance : stored::v1::Balance();
  if (context.workload.lanes != nullptr)
    MUSTER_RETURN_IF_ERROR(BroadcastMessage(context, balance, donor));
  MUSTER_RETURN_IF_ERROR(BroadcastMessage(context, snapshot.counters, donor));
  if (snapshot.counters.step() != step) {
    return absl::AbortedError("the donor's state is not the one that the plan names");
  }

  const auto broadcast = [&](const NamedTensor& tensor) {
    const at::Tensor& values = tensor.values;
    if (!IsHeld(tensor, held)) return context.collective.Broadcast(values, donor);
    const at::Tensor bytes = scratch.narrow(0, 0, static_cast<int64_t>(values.nbytes()));
    return context.collective.Broadcast(bytes.view(values.scalar_type()).view(values.sizes()),
                                        donor);
  };
  for (const NamedTensor& tensor : snapshot.model) MUSTER_RETURN_IF_ERROR(broadcast(tensor));
  context.Enter(Phase::kHeal, step);
  for (const NamedTensor& tensor : snapshot.optimizer) MUSTER_RETURN_IF_ERROR(broadcast(tensor));
  if (context.keeps_state()) {
    context.state.set_counters(snapshot.counters);
    if (context.workload.lanes != nullptr) context.state.set_balance(std::move(balance));
    context.state.set_last_change(change);
  }
  return absl::OkStatus();
}

}  // namespace muster
