#pragma once

#include <cstdint>

#include "worker/step/device_context.h"

namespace muster {

// If the training rows are in an object store, starts to fetch this device's rows for `step` and
// for the next few, so that the store's delay passes while the device computes.
void ReadAhead(const DeviceContext& context, int64_t step);

}  // namespace muster
