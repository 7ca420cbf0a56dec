#pragma once

#include <cstdint>
#include <map>

#include "worker/model/graph/graph.h"

namespace muster {

// A node at which a row's gradient is a sum of outer products.
struct GradientProbe {
  enum class Kind : uint8_t { kLinear, kAddmm, kEmbedding, kConvolution };

  Kind kind;
  // The value that the weight is applied to.
  int input;
  // These two index the graph's tensors. Each is kNoValue unless that parameter is balanced.
  int weight = kNoValue;
  int bias = kNoValue;
  // The rows are the last of the leading dimensions, and not the first.
  bool rows_last = false;
};

// Finds the graph's probes. A trained parameter is covered only if every node that uses it is a
// probe, for which it is known which part of the input belongs to which row.
std::map<const Node*, GradientProbe> FindProbes(const Graph& graph);

}  // namespace muster
