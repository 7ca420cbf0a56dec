#pragma once

#include <memory>

#include "worker/strategy/strategy.h"

namespace muster {

std::unique_ptr<Strategy> MakeStrategy(const DeviceContext& context);

}  // namespace muster
