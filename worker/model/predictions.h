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

// Takes the returned predictions and the labels' input where those clearly belong together, and
// otherwise the arguments of the graph's only loss, which are shifted as the model needs them.
// `for_classes` says that a prediction of the label's own shape is a logit, if no loss tells.
absl::StatusOr<Comparison> FindComparison(const Graph& graph, bool for_classes);

}  // namespace muster
