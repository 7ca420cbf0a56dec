#pragma once

#include <functional>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/model.h"

namespace muster {

// Says where experiments on a model get its weights. It is given the model once its graphs and its
// archive have been read, and may add notices.
using FindWeights = std::function<absl::StatusOr<ReadWeight>(Model&)>;

// Reads the graphs and constants of `spec.model().exported()`, but none of its weights. Unless it
// `predicts`, the evaluation graph too returns only what the loss needs.
absl::StatusOr<Model> LoadExportedModel(const v1::JobSpec& spec, const FindWeights& find_weights,
                                        bool predicts = false);

}  // namespace muster
