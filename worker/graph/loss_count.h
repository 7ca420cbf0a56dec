#pragma once

#include <absl/functional/function_ref.h>

#include "worker/graph/graph.h"

namespace muster {

// For a graph whose first output is a mean loss. If the data decides what that is a mean of, as
// with class weights or ignored labels, this computes the count as a second output. It is only a
// candidate, for an experiment to confirm. `node_for` gives a node for an ATen overload's name.
void AddLossCount(Graph& graph, absl::FunctionRef<Node(const std::string&)> node_for);

}  // namespace muster
