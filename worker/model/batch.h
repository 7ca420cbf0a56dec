#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/data/examples.h"

namespace muster {

// Rows of a data set as tensors on one device. Its memory is reused from batch to batch.
class Batch {
 public:
  Batch(const Examples* examples, at::Device device);

  // Reads the rows into the host's memory, which a GPU does not wait for.
  void Gather(std::span<const int64_t> rows);
  // Brings them to the device, and returns one tensor for each field.
  std::span<const at::Tensor> Deliver();

  int64_t rows() const { return on_host_.front().size(0); }
  // Both only if the last field is a built-in loss's.
  const at::Tensor& labels() const { return on_device_.back(); }
  const at::Tensor& host_labels() const { return on_host_.back(); }

 private:
  const Examples* examples_;
  // On a CPU device, both hold the same tensors.
  std::vector<at::Tensor> on_host_;
  std::vector<at::Tensor> on_device_;
};

}  // namespace muster
