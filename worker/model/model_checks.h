#pragma once

#include <absl/status/status.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/loader/job_data.h"
#include "worker/model/model.h"

namespace muster {

// Refuses an exported model with a parameter that the module trained but the graph does not.
// muster.export finds these by comparing the two, so this is for archives from PyTorch alone.
absl::Status CheckNoGradientIsLost(const Model& model);

// Takes back a count that was found in the graph, if it does not fit the rows of `data.train`.
absl::Status ConfirmLossCount(const JobData& data, Model& model);

// Refuses a job that would not train or validate an exported model as PyTorch does, and sets
// `model.needs_whole_batch`.
absl::Status CheckExportedModel(const v1::JobSpec& spec, const JobData& data, Model& model);

}  // namespace muster
