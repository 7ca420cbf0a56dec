#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/model/graph/graph.h"

namespace muster {

// Finds the buffers that the graph changes, and the parameters that its first output does not
// depend on. PyTorch's optimizers pass those over, so they become fixed. Returns their names.
absl::StatusOr<std::vector<std::string>> AssignRoles(Graph& graph);

// The parameters that only blocks without gradients keep from getting one, before AssignRoles.
std::vector<std::string> UsedOnlyWithoutGradient(const Graph& graph);

// The values of which `node` uses more than the shape and the type.
std::vector<int> ValuesUsed(const Node& node);

// Also marks each result of a node that uses a marked value. `marks` has a place for each value.
std::vector<bool> MarkDependents(const Graph& graph, std::vector<bool> marks);
// For each value, whether the values of the inputs have a say in it.
std::vector<bool> ValuesOfData(const Graph& graph);

// Whether the values of any of `sources` have a say in `value`.
bool DependsOn(const Graph& graph, int value, const std::vector<int>& sources);

// Whether a trained parameter has a say in the value, with or without a gradient.
bool DependsOnTraining(const Graph& graph, int value);

}  // namespace muster
