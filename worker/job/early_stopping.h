#pragma once

#include <absl/status/status.h>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Takes in the validation of the counters' step. A second one of that step replaces the first, so
// that workers agree after a failure that let only some of them finish it.
void RecordValidation(const v1::JobSpec& spec, const v1::Validation& validation,
                      stored::v1::Counters& counters);

bool StopsEarly(const v1::JobSpec& spec, const stored::v1::Counters& counters);

// Whether the job keeps its best checkpoint, and the latest validation makes this step that.
bool IsBestSoFar(const v1::JobSpec& spec, const stored::v1::Counters& counters);

// Returns OUT_OF_RANGE if too many steps in a row were skipped.
absl::Status CheckSkippedSteps(const v1::JobSpec& spec, const stored::v1::Counters& counters);

// Returns OUT_OF_RANGE if no step has changed the weights. Call it when an epoch or the job ends.
absl::Status CheckHasLearnt(const stored::v1::Counters& counters);

}  // namespace muster
