#pragma once

#include "worker/model/executor/boxed_call.h"
#include "worker/model/graph/graph.h"

namespace muster {

// `call`, or what computes the same on a GPU where the plain call would throw, overflow or wait.
BoxedCall WithGpuWorkarounds(const Node& node, BoxedCall call);

}  // namespace muster
