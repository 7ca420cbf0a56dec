#pragma once

#include <cstdint>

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
// a second output.
LossCount AddLossCount(Graph& graph);

}  // namespace muster
