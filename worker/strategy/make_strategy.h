#pragma once

#include <memory>

#include "worker/strategy/ddp.h"
#include "worker/strategy/sharded.h"

namespace muster {

inline std::unique_ptr<Strategy> MakeStrategy(const DeviceContext& context) {
  return context.workload.spec.strategy().has_sharded() ? MakeSharded(context) : MakeDdp(context);
}

}  // namespace muster
