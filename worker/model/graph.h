#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace muster {

struct ParameterSpec {
  // As in the model's state_dict.
  std::string name;
  std::vector<int64_t> shape;
  // Without initial weights, elements start uniform in [-bound, bound).
  double initial_bound = 0;
};

// A model as operators over numbered values: first the parameters, then the input, then the
// output of each node in order. The last value is the model's output.
struct Graph {
  struct Node {
    // ATen's name for it.
    std::string op;
    std::vector<int> inputs;
  };

  std::vector<ParameterSpec> parameters;
  std::vector<Node> nodes;
  // For people, and to tell this model from another.
  std::string description;

  int input() const { return static_cast<int>(parameters.size()); }
  int output() const { return input() + static_cast<int>(nodes.size()); }
};

}  // namespace muster
