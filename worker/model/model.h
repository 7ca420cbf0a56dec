#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/model/archive/archive.h"
#include "worker/model/graph/graph.h"
#include "worker/model/loss_count.h"
#include "worker/model/predictions.h"
#include "worker/model/trial.h"

namespace muster {

// What a model allows for rows of unequal length.
struct PaddingUse {
  // Otherwise every pass is padded to the longest row of its step, as PyTorch's batch would be.
  bool ignores_padding = false;
  // Not 0 if rows may lie end to end, in passes of up to this many positions.
  int64_t longest_joined = 0;
  // The input whose first value in each of those rows must be ignored.
  size_t labels = 0;
};

// A job's model, built in or exported: its graphs and what is known of them.
struct Model {
  // Null for a built-in model.
  const ModelNeeds* Needs() const { return archive ? &needs : nullptr; }

  Graph training;
  // It finds the training graph's tensors by their names.
  Graph evaluation;
  // How many rows one forward pass in training may have.
  Extent rows = {.least = 1};
  // The description is shown to people, and serves to tell this model from another.
  std::string description;

  // The rest is for exported models.
  ModelNeeds needs;
  std::shared_ptr<const Trial> trial;
  // Has the initial weights.
  std::optional<Archive> archive;
  // Archives without weights, by their names in a job's output.
  std::map<std::string, std::string> graph_files;
  std::vector<std::string> notices;
  // Parameters that affect the loss and require a gradient, but get none.
  std::vector<std::string> used_without_gradient;
  // Why `evaluation` must not be run, if it is only a guess that draws random numbers.
  absl::Status evaluation_problem;
  // kRows also if the model returns its own count.
  LossCount loss_count = LossCount::kRows;
  // Why a batch gives another result in parts than in one pass; empty if it does not.
  std::string needs_whole_batch;
  PaddingUse padding;
  // Set if the model has its own loss and the job has metrics. The two values are then the last
  // outputs of `evaluation`.
  std::optional<Comparison> comparison;
  // The training graph has taken over the job's built-in loss. It takes the labels as its last
  // input, and returns what a model with its own loss does.
  bool trains_with_own_loss = false;
};

}  // namespace muster
