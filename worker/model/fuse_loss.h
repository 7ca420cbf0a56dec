// Joins a model's output layer with its cross-entropy, so that the logits of a whole pass never
// exist. The graph's layers must be cut anew after either of the first two functions.
#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Fuses each such loss whose logits are used for nothing else, not even as an output.
void FuseOwnLoss(Graph& graph);

// For a graph that returns logits for each position of a sequence: makes it take their labels as
// one more input, and return their mean loss and its count. If it cannot, it changes nothing.
bool FuseBuiltInLoss(Graph& graph);

// Lets a GPU stop to find the positions that have a label, which pays if many have none.
void LeaveOutIgnoredLabels(Graph& graph);

}  // namespace muster
