#pragma once

#include <cstdint>

#include "muster/stored/v1/job_record.pb.h"

namespace muster {

// Both are of the step that follows `steps_done`. The first is the rate before the schedule.
double BaseRate(const stored::v1::Generation& generation, int64_t steps_done);
double LearningRate(const stored::v1::Generation& generation, int64_t steps_done,
                    int64_t steps_per_epoch);

}  // namespace muster
