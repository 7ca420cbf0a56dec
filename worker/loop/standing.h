#pragma once

#include <cstdint>

#include "muster/stored/v1/checkpoint.pb.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

// Takes in the validation of the counters' step. A second one of that step replaces the first, so
// that workers agree after a failure that let only some of them finish it.
void RecordValidation(const v1::JobSpec& spec, double loss, stored::v1::Counters& counters);

bool StopsEarly(const v1::JobSpec& spec, const stored::v1::Counters& counters);

bool IsFinished(const v1::JobSpec& spec, const stored::v1::Counters& counters,
                int64_t steps_per_epoch);

}  // namespace muster
