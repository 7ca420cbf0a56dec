#include "worker/averaging/local_model.h"

#include "worker/base/allocate.h"

namespace muster {

LocalModel::LocalModel(const RoundContext& context, const TrainingState& shared, int index)
    : device(context.backend.devices()[index]),
      state(&shared.layout(), device, shared.layout().step_slots(),
            device == shared.weights().device() ? &shared : nullptr),
      message(AllocateZeros(shared.layout().size(), at::kFloat, device)) {
  if (device != shared.weights().device()) state.CopyFrom(shared);
  engine = MakeReplicatedEngine(
      {.workload = context.workload,
       .backend = context.backend,
       .index = index,
       .collective = collective,
       .state = state,
       .rows = [this](int64_t step, StepRows& chosen) { return rows(step, chosen); },
       .keeps_own_buffers = true,
       .order_link = context.order_link,
       .clock = clock});
}

void LocalModel::LoadBuffers(const TrainingState& shared) const {
  for (const GraphTensor& tensor : state.layout().graph().tensors) {
    if (tensor.role != TensorRole::kBuffer) continue;
    state.tensors().at(tensor.names.front()).copy_(shared.tensors().at(tensor.names.front()));
  }
}

}  // namespace muster
