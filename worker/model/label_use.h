#pragma once

#include <absl/status/statusor.h>

#include "worker/data/model_needs.h"
#include "worker/model/trial.h"

namespace muster {

// Changes one label and one token near it. The label is compared with the prediction from the last
// token whose effect on the loss depends on it. Refuses a model of which that cannot be told.
absl::StatusOr<LabelUse> FindLabelUse(const Trial& trial, const InputNeed& labels, LabelTrial row);

}  // namespace muster
