#include "worker/step/gather_plan.h"

#include <map>
#include <string>

namespace muster {
namespace {

// At the turn, freeing the last layer but one would save nothing: it is prefetched again at once.
constexpr int64_t kShortestGap = 3;

// For each layer of the layout that `graph` uses, the layers of `graph` from its first use to its
// last. The evaluation graph knows the parameters by name alone.
std::map<int, Range> Uses(std::initializer_list<const FlatLayout*> layouts, const Graph& graph) {
  std::map<std::string, int> owners;
  int first = 0;
  for (const FlatLayout* layout : layouts) {
    for (const FlatLayout::Entry& entry : layout->entries()) {
      if (layout->RangeOf(entry.layer).size() > 0)
        owners[layout->NamesOf(entry, 0).front()] = first + entry.layer;
    }
    first += static_cast<int>(layout->graph().layers.size());
  }
  std::map<int, Range> uses;
  for (int layer = 0; layer < std::ssize(graph.layers); ++layer) {
    for (const int tensor : graph.layers[layer].tensors) {
      const auto owner = owners.find(graph.tensors[tensor].names.front());
      if (owner == owners.end()) continue;
      uses.try_emplace(owner->second, layer, 0).first->second.end = layer + 1;
    }
  }
  return uses;
}

}  // namespace

std::vector<GatherPlan> PlanGathers(std::initializer_list<const FlatLayout*> layouts,
                                    const Graph& graph, bool backward) {
  std::vector<GatherPlan> plans(graph.layers.size() * (backward ? 2 : 1));
  for (const auto& [owner, forth] : Uses(layouts, graph)) {
    const Range back{std::ssize(plans) - forth.end, std::ssize(plans) - forth.begin};
    plans[forth.begin].needs.push_back(owner);
    plans[(backward ? back : forth).end - 1].frees.push_back(owner);
    if (backward && back.begin - forth.end >= kShortestGap) {
      plans[forth.end - 1].frees.push_back(owner);
      plans[back.begin].needs.push_back(owner);
    }
  }
  return plans;
}

}  // namespace muster
