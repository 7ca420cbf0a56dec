// A job's paths against the roots, so that a refusal comes before any work and names its field.
#pragma once

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

absl::Status AdmitData(const v1::Data& data);
absl::Status AdmitModel(const v1::Model& model);
// `resume_from`, `output`, and the entries in it that a job writes.
absl::Status AdmitOutput(const v1::JobSpec& spec);

}  // namespace muster
