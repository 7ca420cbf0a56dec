#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Returns a node, without arguments, for a linear layer and the cross-entropy of its result. It
// computes the logits of a few positions at a time. Its arguments are input, weight, bias, target,
// reduction, ignore_index and may_wait. With the last, a GPU stops to tell which positions have a
// label, and leaves out the others, as a CPU always does.
Node LinearCrossEntropyNode();

}  // namespace muster
