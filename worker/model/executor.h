#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/model/graph.h"
#include "worker/model/operators.h"

namespace muster {

// Runs a graph forward and backward on one device. In the steady state it allocates nothing.
class Executor {
 public:
  // Both lists are in the order of the graph's parameters. Gradients are written straight into
  // `gradients`, which may be empty if Backward is never called.
  Executor(const Graph& graph, std::span<const at::Tensor> parameters,
           std::span<const at::Tensor> gradients);

  // The output is valid until the next call. Its gradient is for the caller to fill.
  Value& Forward(const at::Tensor& input);
  // Adds to the parameters' gradients.
  void Backward();

  void BeginGradients();
  // Zeroes the gradients that no backward pass has written since BeginGradients.
  void EndGradients();

 private:
  struct Step {
    std::unique_ptr<Operator> op;
    std::vector<Value*> inputs;
    Value* output;
  };

  std::vector<Value> values_;
  std::span<Value> parameters_;
  std::vector<Step> steps_;
};

}  // namespace muster
