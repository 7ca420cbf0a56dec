#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "worker/model/graph/graph.h"

namespace muster {

// What the terms of a mean loss are means of.
enum class LossCount : uint8_t {
  kRows,
  // The labels that a cross-entropy does not ignore.
  kLabels,
  // A divisor, class weights or a mask's elements. A part whose count is 0 may yet have a loss.
  kComputed,
  // The terms differ, if some labels of the data are -100.
  kSeveralIfIgnored,
  kSeveral,
};

// For a graph whose first output is a mean loss. For kLabels and kComputed, it adds the count as
// a second output. `node_for` gives a node for an ATen overload's name.
LossCount AddLossCount(Graph& graph, absl::FunctionRef<Node(const std::string&)> node_for);

}  // namespace muster
