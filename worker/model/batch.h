#pragma once

#include <cstdint>
#include <span>

#include "worker/model/workload.h"

namespace muster {

// Rows of a data set as tensors on one device. Its memory is reused from batch to batch.
class Batch {
 public:
  Batch(const Workload& workload, at::Device device);

  void Gather(const Dataset& dataset, std::span<const int64_t> rows);
  const at::Tensor& inputs() const { return inputs_.on_device; }
  const at::Tensor& labels() const { return labels_.on_device; }

 private:
  // On a CPU device, both are one tensor.
  struct Staged {
    at::Tensor on_host;
    at::Tensor on_device;
  };

  int64_t input_width_;
  int64_t output_width_;
  Staged inputs_;
  Staged labels_;
};

}  // namespace muster
