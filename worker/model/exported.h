#pragma once

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/model/model.h"

namespace muster {

// Reads the graphs and constants of `spec.model().exported()`, but none of its weights.
absl::StatusOr<Model> LoadExportedModel(const v1::JobSpec& spec);

}  // namespace muster
