#pragma once

#include <vector>

#include "worker/model/graph/graph.h"

namespace muster {

// Says for each of the graph's tensors whether it is the weight of a hidden linear layer. A layer
// is hidden if a later one with weights, trained or frozen, uses its result. A tensor that is also
// an embedding, or the weight of an output layer, does not count.
std::vector<bool> FindHiddenWeights(const Graph& graph);

}  // namespace muster
