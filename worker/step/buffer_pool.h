#pragma once

#include <cstddef>
#include <map>

#include <ATen/core/Tensor.h>

namespace muster {

// Memory for tensors that need it only for a while. Their views, and those that autograd has
// saved, stay valid across the times when they have none. For one thread.
class BufferPool {
 public:
  // A flat float tensor without memory.
  static at::Tensor Unbacked(int64_t size, at::Device device);

  // Gives the tensor memory, whose contents are garbage. Does nothing if it has some.
  void Fill(const at::Tensor& unbacked);
  void Reclaim(const at::Tensor& filled);

 private:
  std::multimap<size_t, at::DataPtr> free_;
  std::map<const void*, size_t> lent_sizes_;
};

}  // namespace muster
