#include "worker/averaging/local_model.h"

#include "worker/base/allocate.h"
#include "worker/step/replicated.h"
#include "worker/step/sharded.h"

namespace muster {

LocalModel::LocalModel(const RoundContext& context, const TrainingState& shared, int index)
    : device(context.backend.devices()[index]),
      state(&shared.layout(), device, context.group != nullptr ? 0 : shared.layout().step_slots(),
            device == shared.weights().device() ? &shared : nullptr),
      message(AllocateZeros(shared.weights().numel(), at::kFloat, device)) {
  if (device != shared.weights().device()) state.CopyFrom(shared);
  const DeviceContext* member = context.group != nullptr ? &context.group->device() : nullptr;
  if (member != nullptr) {
    state.UseSlots(AllocateSlots(shared.layout().step_slots(), message.numel(), device));
    const Shard& own = member->shards->own();
    shards = {.layout = member->shards->layout,
              .frozen_layout = member->shards->frozen_layout,
              .held = {{.index = own.index,
                        .slots = {state.slots().begin(), state.slots().end()},
                        .frozen = own.frozen}}};
  }
  const DeviceContext local{
      .workload = context.workload,
      .backend = context.backend,
      .index = index,
      .collective = member != nullptr ? member->own_group() : collective,
      .state = state,
      .shards = shards ? &*shards : nullptr,
      .rows = [this](int64_t step, StepRows& chosen) { return rows(step, chosen); },
      .cut = member != nullptr ? member->cut : BatchCut(),
      .keeps_own_buffers = member == nullptr,
      .order_link = context.order_link,
      .clock = clock};
  engine = shards ? MakeShardedEngine(local) : MakeReplicatedEngine(local);
}

void LocalModel::LoadBuffers(const TrainingState& shared) const {
  for (const GraphTensor& tensor : state.layout().graph().tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
    state.tensors().at(tensor.names.front()).copy_(shared.tensors().at(tensor.names.front()));
  }
}

}  // namespace muster
