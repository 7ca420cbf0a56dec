#pragma once

#include "worker/graph/graph.h"

namespace muster {

// Takes out what held for the export, but need not hold on another device or in a flat buffer:
// that strides allow a view, and that a gradient may be sparse.
void Loosen(Graph& graph);

}  // namespace muster
