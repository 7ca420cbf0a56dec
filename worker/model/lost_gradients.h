#pragma once

#include <absl/status/status.h>

#include "worker/model/model.h"

namespace muster {

// Refuses an exported model with a parameter that the module trained but the graph does not.
// muster.export finds these by comparing the two, so this is for archives from PyTorch alone.
absl::Status CheckNoGradientIsLost(const Model& model);

}  // namespace muster
