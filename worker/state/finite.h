#pragma once

#include <span>

#include "common/status.h"
#include "worker/state/snapshot.h"

namespace muster {

// Names the first trained tensor that holds a value that is not finite.
inline absl::Status CheckFinite(std::span<const NamedTensor> tensors) {
  for (const NamedTensor& tensor : tensors) {
    if (tensor.role == TensorRole::kTrained && !tensor.values.isfinite().all().item<bool>()) {
      return Invalid(tensor.names.front(), " holds NaN or infinity");
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
