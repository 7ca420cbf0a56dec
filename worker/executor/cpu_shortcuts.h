#pragma once

#include <functional>
#include <vector>

#include "worker/graph/graph.h"

namespace muster {

// Takes an operator's arguments off a stack, and leaves its results there.
using BoxedCall = std::function<void(std::vector<c10::IValue>&)>;

// `call`, or what does the same on a CPU with fewer passes over a tensor as wide as a vocabulary.
BoxedCall WithCpuShortcut(const Graph& graph, const Node& node, BoxedCall call);

}  // namespace muster
