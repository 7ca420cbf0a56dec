#include "worker/step/buffer_pool.h"

#include <ATen/ops/empty.h>

#include "worker/base/allocate.h"

namespace muster {
namespace {

at::DataPtr TakeMemory(const at::Tensor& tensor) {
  return tensor.storage().set_data_ptr({nullptr, tensor.device()});
}

}  // namespace

at::Tensor BufferPool::Unbacked(int64_t size, at::Device device) {
  at::Tensor tensor = at::empty({size}, at::TensorOptions(device).dtype(at::kFloat));
  TakeMemory(tensor);
  return tensor;
}

void BufferPool::Fill(const at::Tensor& unbacked) {
  if (unbacked.storage().data() != nullptr) return;
  auto fit = free_.lower_bound(unbacked.nbytes());
  if (fit == free_.end()) {
    // A larger buffer takes the place of a smaller, so there are never more than were needed at
    // once.
    if (!free_.empty()) free_.erase(std::prev(free_.end()));
    fit = free_.emplace(unbacked.nbytes(),
                        TakeMemory(AllocateZeros(unbacked.numel(), at::kFloat, unbacked.device())));
  }
  lent_sizes_[fit->second.get()] = fit->first;
  unbacked.storage().set_data_ptr_noswap(std::move(fit->second));
  free_.erase(fit);
}

void BufferPool::Reclaim(const at::Tensor& filled) {
  at::DataPtr memory = TakeMemory(filled);
  const size_t size = lent_sizes_.extract(memory.get()).mapped();
  free_.emplace(size, std::move(memory));
}

}  // namespace muster
