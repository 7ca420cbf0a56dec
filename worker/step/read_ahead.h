#pragma once

#include <cstdint>

#include "worker/step/device_context.h"

namespace muster {

// If the training rows are images or in an object store, starts to read this device's rows for
// `step` and for the next few, while the device computes.
void ReadAhead(const DeviceContext& context, int64_t step);

}  // namespace muster
