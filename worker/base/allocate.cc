#include "worker/base/allocate.h"

#include <sys/mman.h>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

namespace muster {

at::Tensor AllocateZeros(int64_t size, at::ScalarType type, at::Device device) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = size * at::elementSize(type);
  if (!device.is_cpu() || bytes < kHugePage) {
    return at::zeros({size}, at::TensorOptions(device).dtype(type));
  }
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(start != MAP_FAILED, "can't allocate memory: ", bytes, " bytes");
  madvise(start, bytes, MADV_HUGEPAGE);  // Only advice.
  return at::from_blob(start, {size}, [bytes](void* mapped) { munmap(mapped, bytes); }, type);
}

}  // namespace muster
