#pragma once

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Checks a job with `model.pretrained` as far as is possible before it is prepared, and fills in
// the defaults of its model and of `data.csv`.
absl::StatusOr<v1::JobSpec> ResolvePretrained(v1::JobSpec spec);

// Replaces the model and the text of such a job with what they were prepared into.
void UsePrepared(const v1::JobSpec& prepared, v1::JobSpec& spec);

}  // namespace muster
