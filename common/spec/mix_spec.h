#pragma once

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// For a job with `data.mix`: checks its weights, and refuses the settings that a mix rules out.
// The paths are checked with all others.
void CheckMix(const v1::JobSpec& spec, FieldChecks& checks);

}  // namespace muster
