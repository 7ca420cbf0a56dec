#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Fills `graph.layers` along the model's own modules: one for each numbered block, such as "h.3",
// and for each other module with parameters. No cut separates a value from a change to it.
void CutIntoLayers(Graph& graph);

}  // namespace muster
