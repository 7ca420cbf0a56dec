#include "worker/step/make_engine.h"

#include "worker/step/queued.h"
#include "worker/step/replicated.h"
#include "worker/step/sharded.h"

namespace muster {

std::unique_ptr<StepEngine> MakeStepEngine(const DeviceContext& context) {
  if (context.workload.spec.strategy().has_sharded()) return MakeShardedEngine(context);
  // A balancing ordering reads each step's vectors back, and must see each step only once.
  if (context.order_link == nullptr) {
    if (auto queue = context.backend.MakeStepQueue(context.index, &context.collective)) {
      return MakeQueuedEngine(context, std::move(queue));
    }
  }
  return std::make_unique<ReplicatedEngine>(context, context.state.tensors());
}

}  // namespace muster
