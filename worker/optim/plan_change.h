#pragma once

#include <cstdint>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/state/training_state.h"

namespace muster {

// Returns the change of the step that follows `steps_done`, with the settings that hold for it.
// Only its scale, and whether it is skipped, are left to be decided.
Change PlanChange(const stored::v1::Generation& generation, int64_t steps_done,
                  int64_t steps_per_epoch, int64_t update_number);

}  // namespace muster
