#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/data/dataset.h"
#include "worker/device/upload.h"

namespace muster {

// Rows of a data set as tensors on one device. Its memory is reused from batch to batch.
class Batch {
 public:
  Batch(const Dataset* dataset, at::Device device);

  // Reads the rows, and starts them on their way to the device.
  void Gather(std::span<const int64_t> rows);
  // Returns one tensor for each field. A second call for the same rows queues nothing. Throws if
  // their file has changed, which Gather must not do, since it may run within a collective.
  std::span<const at::Tensor> Deliver();

  // rows() and labels() describe the batch that Deliver returned last.
  int64_t rows() const { return tensors_.front().size(0); }
  // This is valid only if the last field holds the labels of a built-in loss.
  const at::Tensor& labels() const { return tensors_.back(); }

 private:
  const Dataset* dataset_;
  std::vector<Upload> uploads_;
  std::vector<at::Tensor> tensors_;
  absl::Status unchanged_;
};

}  // namespace muster
