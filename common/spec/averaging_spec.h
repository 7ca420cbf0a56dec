#pragma once

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Fills in and checks the rule, the period and the transport of an averaging strategy, and refuses
// their fields under any other. The rest of `spec` is resolved, but for `data.partitions`, which
// may be left for the job's start.
void ResolveAveraging(v1::JobSpec& spec, FieldChecks& checks);

}  // namespace muster
