#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/archive/archive.h"
#include "worker/graph/graph.h"

namespace muster {

struct Model {
  // Null for a built-in model.
  const ModelNeeds* Needs() const { return archive ? &needs : nullptr; }

  Graph training;
  // It finds the training graph's tensors by their names.
  Graph evaluation;
  // How many one forward pass in training may have.
  Extent rows = {.least = 1};
  // For people, and to tell this model from another.
  std::string description;

  // The rest is for exported models.
  ModelNeeds needs;
  // Has the initial weights.
  std::optional<Archive> archive;
  // Archives without weights, by their names in a job's output.
  std::map<std::string, std::string> graph_files;
  std::vector<std::string> notices;
};

}  // namespace muster
