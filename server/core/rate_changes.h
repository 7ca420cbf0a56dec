// The record of each step's settings, from which a rollback replays every update at its step.
#pragma once

#include <cstdint>

#include "muster/stored/v1/job_record.pb.h"

namespace muster {

using RateChanges = google::protobuf::RepeatedPtrField<stored::v1::RateChange>;

// All that a step depends on and that can be steered.
stored::v1::RateChange RateSettings(const v1::JobSpec& spec);

// Makes the settings of `spec` hold once `step` steps are done, unless they are the latest already.
// Does nothing if no step has settings yet.
void RecordSettings(const v1::JobSpec& spec, int64_t step, RateChanges& rates);

// Earlier releases recorded no optimizer, which stands for the job's own. So this must come before
// any change to `spec`.
void RecordMissingOptimizers(const v1::JobSpec& spec, RateChanges& rates);

}  // namespace muster
