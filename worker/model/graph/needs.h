#pragma once

#include <absl/status/statusor.h>

#include "worker/data/model_needs.h"
#include "worker/model/graph/graph.h"

namespace muster {

// Whether this extent is the batch size. Every input must have a dimension, as RowsOf checks.
bool CountsRows(const Graph& graph, const Extent& extent);

// How many rows one forward pass may have. Refuses a graph whose batch size is not dynamic.
absl::StatusOr<Extent> RowsOf(const Graph& graph);

// What the graph's data must be like. Refuses a first output that is not of the kind named.
absl::StatusOr<ModelNeeds> NeedsOf(const Graph& graph, bool returns_loss);

}  // namespace muster
