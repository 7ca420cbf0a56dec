#pragma once

#include <absl/status/statusor.h>

#include "worker/data/loader/job_data.h"
#include "worker/model/model.h"
#include "worker/model/trial.h"

namespace muster {

// For a count that was found in the graph: whether single rows have no loss where it is 0, and add
// up by it. That is not so for a sum over all rows that is divided by a count of some.
absl::StatusOr<bool> CountFitsEachRow(const Model& model, const JobData& data);

// Whether some training rows give in one pass what they give in two: the same loss times count if
// the model `returns_loss`, and otherwise the same outputs. If it is not finite on any of the
// rows tried, the answer is no, since a whole batch is right for any model. If it fails on them, so
// will a step, which then reports that.
absl::StatusOr<bool> AddsUpOverRows(const Model& model, bool returns_loss, const JobData& data);

}  // namespace muster
