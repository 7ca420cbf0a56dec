#pragma once

#include <vector>

#include "worker/state/flat_layout.h"

namespace muster {

// One layer's turn in a pass. The lists name layers of the flat layout, for their parameters.
struct GatherPlan {
  // Those that no visit just before it has left in memory.
  std::vector<int> needs;
  std::vector<int> frees;
};

// The layers of `graph` in order and, with `backward`, again in reverse. Tied parameters stay from
// their first use to their last in each direction.
std::vector<GatherPlan> PlanGathers(const FlatLayout& layout, const Graph& graph, bool backward);

}  // namespace muster
