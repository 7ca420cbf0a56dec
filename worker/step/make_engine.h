#pragma once

#include <memory>

#include "worker/step/step_engine.h"

namespace muster {

std::unique_ptr<StepEngine> MakeStepEngine(const DeviceContext& context);

}  // namespace muster
