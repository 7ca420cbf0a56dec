#include "worker/strategy/make_strategy.h"

#include "worker/strategy/ddp.h"
#include "worker/strategy/queued_ddp.h"
#include "worker/strategy/sharded.h"

namespace muster {

std::unique_ptr<Strategy> MakeStrategy(const DeviceContext& context) {
  if (context.workload.spec.strategy().has_sharded()) return MakeSharded(context);
  // A balancing ordering reads each step's vectors back, and must see each step only once.
  if (context.order_link == nullptr) {
    if (auto queue = context.backend.MakeStepQueue(context.index, &context.collective)) {
      return MakeQueuedDdp(context, std::move(queue));
    }
  }
  return std::make_unique<Ddp>(context, context.state.tensors());
}

}  // namespace muster
