#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/graph/graph.h"

// What a model with its own loss predicts, and which of its inputs are the labels.
namespace muster {

enum class PredictionKind : uint8_t {
  kNone,
  // A logit for each class, of which one is right.
  kClasses,
  // A logit for each of one or more questions of yes or no.
  kBinary,
  kValues,
};

// Returns the index of the first output after the loss that has a row for each of the input's.
std::optional<size_t> FindReturnedPredictions(const Graph& graph);

// Returns the indexes of the inputs whose values have no say in `value`.
std::vector<size_t> InputsUnusedBy(const Graph& graph, int value);

// Two values of a graph that metrics can compare.
struct Comparison {
  PredictionKind kind = PredictionKind::kNone;
  // Their classes, if they have any, are in the second dimension.
  int predictions = kNoValue;
  int labels = kNoValue;
  std::optional<int64_t> ignore_index;
};

// Takes the arguments of the graph's only loss for classes, or for quantities, which are shifted as
// the model needs them. Without one, it takes the returned predictions and the labels' input.
absl::StatusOr<Comparison> FindComparison(const Graph& graph, bool for_classes);

// Makes the returned predictions every output, and drops the nodes that they do not need.
void KeepOnlyPredictions(Graph& graph);

}  // namespace muster
