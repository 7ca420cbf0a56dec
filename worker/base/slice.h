#pragma once

#include <ATen/core/Tensor.h>

#include "worker/base/range.h"

namespace muster {

// Returns a range of a contiguous tensor's elements, as a flat view.
inline at::Tensor Slice(const at::Tensor& values, Range range) {
  return values.as_strided({range.size()}, {1}, values.storage_offset() + range.begin);
}

}  // namespace muster
