#include "worker/loop/heal.h"

#include <ATen/ops/from_blob.h>

#include "common/status.h"

namespace muster {

absl::Status BroadcastBytes(const DeviceContext& context, void* bytes, size_t size, int root) {
  const at::Tensor on_host = at::from_blob(bytes, {static_cast<int64_t>(size)}, at::kByte);
  const at::Tensor on_device = on_host.to(context.device());
  MUSTER_RETURN_IF_ERROR(context.collective.Broadcast(on_device, root));
  on_host.copy_(on_device);
  return absl::OkStatus();
}

absl::Status Heal(const DeviceContext& context, int donor, int64_t step) {
  Snapshot snapshot = context.state.View();
  std::string counters = snapshot.counters.SerializeAsString();
  Change change = context.state.last_change();
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, &change, sizeof(change), donor));
  uint64_t size = counters.size();
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, &size, sizeof(size), donor));
  counters.resize(size);
  MUSTER_RETURN_IF_ERROR(BroadcastBytes(context, counters.data(), size, donor));
  if (!snapshot.counters.ParseFromString(counters) || snapshot.counters.step() != step) {
    return absl::AbortedError("the donor's state is not the one that the plan names");
  }

  for (const NamedTensor& tensor : snapshot.model)
    MUSTER_RETURN_IF_ERROR(context.collective.Broadcast(tensor.values, donor));
  context.Enter(Phase::kHeal, step);
  for (const NamedTensor& tensor : snapshot.optimizer)
    MUSTER_RETURN_IF_ERROR(context.collective.Broadcast(tensor.values, donor));
  if (context.keeps_state()) {
    context.state.set_counters(snapshot.counters);
    context.state.set_last_change(change);
  }
  return absl::OkStatus();
}

}  // namespace muster
