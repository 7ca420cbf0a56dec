#pragma once

#include "worker/model/executor/boxed_call.h"
#include "worker/model/graph/graph.h"

namespace muster {

// An export fixes `.to(other.dtype)` at float32, while under autocast `other` may be bfloat16.
// Where an operator needs both in one type, this makes the cast follow the tensor again.
BoxedCall WithMatchingTypes(const Node& node, BoxedCall call);

}  // namespace muster
