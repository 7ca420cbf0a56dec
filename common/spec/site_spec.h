#pragma once

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// For a job with `data.private`: checks its sites, and fills in the partitions and workers that
// follow from them.
void ResolveSites(v1::JobSpec& spec, FieldChecks& checks);

}  // namespace muster
