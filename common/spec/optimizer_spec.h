#pragma once

#include "common/spec/field_checks.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Fills in the defaults of a job's `optimizer`, and checks it.
void ResolveOptimizer(v1::Optimizer& optimizer, FieldChecks& checks);

}  // namespace muster
