#pragma once

#include "worker/model/executor/boxed_call.h"
#include "worker/model/graph/graph.h"

namespace muster {

// `call`, or what does the same on a CPU with fewer passes over a tensor as wide as a vocabulary.
BoxedCall WithCpuShortcut(const Graph& graph, const Node& node, BoxedCall call);

}  // namespace muster
