#pragma once

#include <memory>

#include "worker/strategy/strategy.h"

namespace muster {

// Every device has the whole model, and gets the sum of all gradients.
std::unique_ptr<Strategy> MakeDdp(const DeviceContext& context);

}  // namespace muster
