// Forward passes on the CPU, with which a worker finds out what a model does before it trains.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/model/graph/graph.h"

namespace muster {

// Gives a parameter or buffer on the CPU.
using ReadWeight = std::function<absl::StatusOr<at::Tensor>(const GraphTensor&)>;

// Runs a graph so that equal rows give equal results: without dropout, with BatchNorm on fixed
// statistics, and with constants for other random numbers. It holds few weights at a time.
class Trial {
 public:
  using Inputs = std::vector<at::Tensor>;
  // The graph's first two outputs, or why the model refused the inputs.
  using Outputs = absl::StatusOr<std::vector<c10::IValue>>;

  Trial(Graph graph, ReadWeight read_weight);

  const Graph& graph() const { return graph_; }
  // Returns a trial whose results are not blurred by half-width floats.
  Trial InFloat32() const;
  // Reads each weight once for all of `runs`. It fails if one cannot be read. `joined_lengths` is
  // as in RunOptions.
  absl::StatusOr<std::vector<Outputs>> Run(
      std::span<const Inputs> runs, const std::vector<int64_t>* joined_lengths = nullptr) const;

 private:
  class Runs;

  Graph graph_;
  ReadWeight read_weight_;
};

// Reads an output that is one number, as a tensor or not.
inline double NumberIn(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().item<double>() : value.toScalar().toDouble();
}

}  // namespace muster
