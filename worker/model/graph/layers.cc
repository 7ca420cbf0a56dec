#include "worker/model/graph/layers.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "worker/model/graph/aliases.h"

namespace muster {
namespace {

// The beginnings of a module's path that end in a number, the shortest first.
std::vector<std::string_view> NumberedPrefixes(std::string_view path) {
  std::vector<std::string_view> prefixes;
  for (const std::string_view part : absl::StrSplit(path, '.', absl::SkipEmpty())) {
    if (std::ranges::all_of(part, absl::ascii_isdigit))
      prefixes.emplace_back(path.begin(), part.end());
  }
  return prefixes;
}

// For each node, the block or else the module that it belongs to.
std::vector<std::string_view> Owners(const Graph& graph) {
  std::map<std::string_view, size_t> sizes;
  for (const Node& node : graph.nodes) {
    for (const std::string_view prefix : NumberedPrefixes(node.module)) ++sizes[prefix];
  }
  std::vector<std::string_view> owners;
  owners.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    std::string_view& owner = owners.emplace_back(node.module);
    for (const std::string_view prefix : NumberedPrefixes(node.module)) {
      owner = prefix;
      // A block that is most of the model is a container of the real ones.
      if (2 * sizes[prefix] <= graph.nodes.size()) break;
    }
  }
  return owners;
}

// The first node of each layer.
std::vector<int64_t> Starts(const Graph& graph, const Aliases& aliases) {
  const std::vector<std::string_view> owners = Owners(graph);
  std::vector<int64_t> starts = {0};
  int last_change = -1;
  bool any_weights = false;
  for (int64_t begin = 0, end = 0; begin < std::ssize(owners); begin = end) {
    const bool free_to_cut = last_change < begin;
    bool weights = false;
    for (; end < std::ssize(owners) && owners[end] == owners[begin]; ++end) {
      const Node& node = graph.nodes[end];
      weights |= std::ranges::any_of(node.Reads(), [&](int read) {
        return graph.IsTensor(read) && graph.tensors[read].in_state_dict;
      });
      for (const int value : node.Results()) {
        last_change = std::max(last_change, aliases.LastChange(value));
      }
    }
    if (weights && any_weights && free_to_cut) starts.push_back(begin);
    any_weights |= weights;
  }
  return starts;
}

}  // namespace

void CutIntoLayers(Graph& graph) {
  const Aliases aliases(graph);
  std::multimap<int, int> tensors_by_root;
  for (int tensor = 0; graph.IsTensor(tensor); ++tensor) {
    tensors_by_root.emplace(aliases.Root(tensor), tensor);
  }

  std::vector<int64_t> starts = Starts(graph, aliases);
  graph.layers.assign(starts.size(), {});
  starts.push_back(std::ssize(graph.nodes));
  std::set<int> needed_later(graph.outputs.begin(), graph.outputs.end());
  for (size_t index = graph.layers.size(); index-- > 0;) {
    Layer& layer = graph.layers[index];
    layer.nodes = {starts[index], starts[index + 1]};
    std::set<int> inputs;
    for (int64_t node = layer.nodes.end; node-- > layer.nodes.begin;) {
      for (const int value : graph.nodes[node].Results()) {
        inputs.erase(value);
        if (needed_later.contains(value)) layer.outputs.push_back(value);
      }
      for (const int value : graph.nodes[node].Reads()) inputs.insert(value);
    }
    for (const int output : graph.outputs) {
      if (index + 1 == graph.layers.size() && graph.IsTensor(output)) inputs.insert(output);
    }
    layer.inputs.assign(inputs.begin(), inputs.end());
    needed_later.merge(inputs);

    std::set<int> tensors;
    for (const int value : layer.inputs) {
      if (aliases.LastChange(value) >= layer.nodes.begin) layer.changed_inputs.push_back(value);
      const auto [first, last] = tensors_by_root.equal_range(aliases.Root(value));
      for (auto entry = first; entry != last; ++entry) tensors.insert(entry->second);
    }
    layer.tensors.assign(tensors.begin(), tensors.end());
  }
}

}  // namespace muster
