#pragma once

#include <vector>

#include "worker/model/graph/graph.h"

namespace muster {

// The values that the results of `node` may be, or be views of.
std::vector<int> ViewedBy(const Node& node);
// The values that `node` changes in place.
std::vector<int> ChangedBy(const Node& node);

// Which values of a graph may share memory, and when that memory changes.
class Aliases {
 public:
  explicit Aliases(const Graph& graph);

  // The lowest of the values that may share memory with `value`.
  int Root(int value) const { return roots_[value]; }
  // The last node that changes its memory; -1 if none does.
  int LastChange(int value) const { return last_changes_[Root(value)]; }

 private:
  std::vector<int> roots_;
  std::vector<int> last_changes_;
};

}  // namespace muster
