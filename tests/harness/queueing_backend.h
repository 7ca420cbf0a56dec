#pragma once

#include <memory>

#include "worker/device/backend.h"

namespace muster {

// Gives a backend of one CPU device a StepQueue, so that steps take the path that they take on a
// GPU. Queued work runs at once, but the host learns of it no sooner than it would there.
std::unique_ptr<Backend> WithStepQueue(std::unique_ptr<Backend> cpu);

}  // namespace muster
