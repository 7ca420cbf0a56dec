// Finds out how far a model lets rows of unequal length be rearranged.
#pragma once

#include <cstdint>
#include <span>

#include <absl/status/statusor.h>

#include "worker/data/dataset.h"
#include "worker/model/model.h"

namespace muster {

// Returns the model's inputs for the last few positions of each of `rows`, which are cheap to try.
// Each row ends with a label, if the model takes any.
Trial::Inputs ShortRows(const Model& model, const Dataset& dataset, std::span<const int64_t> rows);

// Runs the model on rows of `dataset`, whose lengths differ. What cannot be told counts as a need.
absl::StatusOr<PaddingUse> FindPaddingUse(const Model& model, const Dataset& dataset,
                                          bool returns_loss);

}  // namespace muster
