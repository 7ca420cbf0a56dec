#pragma once

#include <absl/status/statusor.h>

#include "worker/strategy/strategy.h"

namespace muster {

// Copies the whole training state from the device of rank `donor` into every device's state, and
// returns its counters. After an error, only the donor's state is whole.
absl::StatusOr<stored::v1::Counters> Heal(const DeviceContext& context, int donor, int64_t step);

}  // namespace muster
