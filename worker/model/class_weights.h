#pragma once

#include "absl/status/status.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/loader/job_data.h"

namespace muster {

// Checks `loss_options.class_weights` against the model's `classes`. With `balanced`, it counts the
// training labels, and puts the weights into the data's preprocessing.
absl::Status FitClassWeights(const v1::JobSpec& spec, int64_t classes, JobData& data);

}  // namespace muster
