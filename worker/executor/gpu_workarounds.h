#pragma once

#include "worker/executor/boxed_call.h"
#include "worker/graph/graph.h"

namespace muster {

// `call`, or what computes the same on a GPU where the plain call would throw, overflow or wait.
BoxedCall WithGpuWorkarounds(const Node& node, BoxedCall call);

}  // namespace muster
