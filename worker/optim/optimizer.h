#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/kernels/update_rule.h"

namespace muster {

// From a resolved spec.
kernels::OptimizerSettings SettingsOf(const v1::Optimizer& optimizer);

// PyTorch's names for the buffers that the optimizer keeps for each parameter: the first moment
// and then the second, as far as it has them.
std::vector<std::string> MomentNames(const v1::Optimizer& optimizer);

// Tells apart optimizers that cannot take over each other's state.
std::string OptimizerKind(const v1::Optimizer& optimizer);

// The learning rate of the step that follows `steps_done`.
double LearningRate(const stored::v1::Generation& generation, int64_t steps_done);

}  // namespace muster
