#pragma once

#include "absl/status/statusor.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/model_needs.h"

namespace muster {

// Returns what preprocessing.json keeps of `images`, with the size and the channels that the model
// has fixed, and all defaults. `needs` is null for a built-in model.
absl::StatusOr<v1::Images> FitImageFormat(const v1::Images& images, const ModelNeeds* needs);

// A saved format may have been edited, and the decoders trust it.
absl::Status CheckSavedImageFormat(const v1::Images& format);

}  // namespace muster
