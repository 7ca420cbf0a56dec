#include "worker/device/allocate.h"

#include <sys/mman.h>

#include <memory>

#include <ATen/ops/empty.h>

namespace muster {

at::Tensor AllocateZeros(int64_t size, at::ScalarType type, at::Device device) {
  constexpr size_t kHugePage = 2 << 20;
  at::Tensor buffer = at::empty({size}, at::TensorOptions(device).dtype(type));
  void* start = buffer.data_ptr();
  size_t bytes = buffer.nbytes();
  if (device.is_cpu() && std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only advice.
  }
  return buffer.zero_();
}

}  // namespace muster
