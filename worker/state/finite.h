#pragma once

#include <span>

#include "common/base/status.h"
#include "worker/state/snapshot.h"

namespace muster {

// Names the first trained tensor that holds a value that is not finite.
inline absl::Status CheckFinite(std::span<const NamedTensor> tensors) {
  for (const NamedTensor& tensor : tensors) {
    if (tensor.role != TensorRole::kTrained) continue;
    MUSTER_ASSIGN_OR_RETURN(const at::Tensor values, tensor.Load());
    // Looking only at the extremes needs no second tensor of this size.
    if (values.numel() > 0 &&
        !(values.min().isfinite().item<bool>() && values.max().isfinite().item<bool>())) {
      return Invalid(tensor.names.front(), " holds NaN or infinity");
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
