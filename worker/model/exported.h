#pragma once

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/model.h"

namespace muster {

// Reads the graphs and constants of `spec.model().exported()`, but none of its weights.
// Experiments on the model take their weights from `read_weight`, or else from the archive.
absl::StatusOr<Model> LoadExportedModel(const v1::JobSpec& spec, ReadWeight read_weight = nullptr);

}  // namespace muster
