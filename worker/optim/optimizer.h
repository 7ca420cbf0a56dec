#pragma once

#include <string>
#include <vector>

#include "muster/v1/job_spec.pb.h"
#include "worker/kernels/update_rule.h"

namespace muster {

// From a resolved spec.
kernels::OptimizerSettings SettingsOf(const v1::Optimizer& optimizer);

// PyTorch's names for the buffers that the optimizer keeps for each parameter: the first moment
// and then the second, as far as it has them.
std::vector<std::string> MomentNames(const v1::Optimizer& optimizer);

// Tells apart optimizers that cannot take over each other's state.
std::string OptimizerKind(const v1::Optimizer& optimizer);

}  // namespace muster
