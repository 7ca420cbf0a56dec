#pragma once

#include <initializer_list>
#include <vector>

#include "worker/state/flat_layout.h"

namespace muster {

// Says which layers' parameters to gather before one layer runs, and which to free after it.
struct GatherPlan {
  // Leaves out the layers that the plans just before this one have left in memory.
  std::vector<int> needs;
  std::vector<int> frees;
};

// Returns a plan for each layer of `graph` in order and, with `backward`, again in reverse. Tied
// parameters stay from their first use to their last in each direction. The plans number the layers
// of `layouts` one layout after another.
std::vector<GatherPlan> PlanGathers(std::initializer_list<const FlatLayout*> layouts,
                                    const Graph& graph, bool backward);

}  // namespace muster
