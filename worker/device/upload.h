#pragma once

#include <optional>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

namespace muster {

// Brings one tensor after another from the host to the same memory of a device. The host never
// waits for a GPU, and a large tensor travels while the one before it is still in use.
class Upload {
 public:
  Upload(at::Device device, at::ScalarType type);

  // Returns host memory for the caller to fill before Send.
  void* Begin(at::IntArrayRef shape);
  void Send();
  // Makes what was sent last the tensor's contents, for all that is queued from now on.
  void Deliver();

  const at::Tensor& tensor() const { return tensor_; }

 private:
  at::Tensor tensor_;
  // What Deliver copies from; undefined on the CPU, and once delivered.
  at::Tensor source_;
  // Only large tensors use these.
  at::Tensor staging_;
  std::optional<c10::Stream> stream_;
  c10::Event staging_free_;
  c10::Event staged_;
};

}  // namespace muster
