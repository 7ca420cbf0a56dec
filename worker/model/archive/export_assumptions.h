#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Takes out what held for the export, but need not hold on another device or in a flat buffer:
// that strides allow a view, and that a gradient may be sparse.
void DropExportAssumptions(Graph& graph);

}  // namespace muster
