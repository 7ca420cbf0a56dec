#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "tests/simulated_gpu/memory.h"

namespace muster::simulated {

// Work runs on whichever thread waits for it, and must not see that thread's autograd or autocast.
struct PlainDispatch {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::default_included_set,
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  c10::NoGradGuard no_gradients;
};

// The elements from a tensor's first to its last.
inline int64_t ExtentOf(const at::Tensor& tensor) {
  int64_t last = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.size(d) - 1) * tensor.stride(d);
  return tensor.numel() == 0 ? 0 : last + 1;
}

// A CPU tensor on the memory of a device or pinned tensor, for the next work on `stream`. Like a
// kernel's pointer, it does not keep that memory from being freed.
inline at::Tensor HostAlias(const at::Tensor& tensor, Stream* stream, bool any_gpu = false) {
  const size_t size = ExtentOf(tensor) * tensor.element_size();
  char* bytes = size == 0 ? nullptr : Access(tensor.const_data_ptr(), size, stream, any_gpu);
  const at::Tensor alias = at::from_blob(bytes, tensor.sizes(), tensor.strides(), tensor.dtype());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

}  // namespace muster::simulated
