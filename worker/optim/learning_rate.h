#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "muster/stored/v1/job_record.pb.h"

namespace muster {

// These four describe the step that follows `steps_done`. The first needs an announced generation.
const stored::v1::RateChange& SettingsAt(const stored::v1::Generation& generation,
                                         int64_t steps_done);
// Read only the decays, the clipping and the schedule from it.
const v1::Optimizer& OptimizerAt(const stored::v1::Generation& generation, int64_t steps_done);
// The rate before the schedule.
double BaseRate(const stored::v1::Generation& generation, int64_t steps_done);
double LearningRate(const stored::v1::Generation& generation, int64_t steps_done,
                    int64_t steps_per_epoch);

// Refuses a cooldown that starts at a rate of 0, and so would train nothing.
absl::Status CheckCooldown(const stored::v1::Generation& generation, int64_t steps_per_epoch);

}  // namespace muster
