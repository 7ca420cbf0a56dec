// Training and evaluation mode, as far as the arguments of a graph's operators show them.
#pragma once

#include "worker/model/graph/graph.h"

namespace muster {

// Whether it has operators with a mode, and none of them trains.
bool ExportedForEvaluation(const Graph& graph);

// Turns dropout off, and has the norms use their running statistics.
void SwitchToEvaluation(Graph& graph);

}  // namespace muster
