#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/data/dataset.h"
#include "worker/data/image_batch.h"
#include "worker/device/upload.h"

namespace muster {

// Rows of a data set as tensors on one device. Its memory is reused from batch to batch.
class Batch {
 public:
  Batch(const Dataset* dataset, at::Device device);

  // Reads the rows, and starts them on their way to the device. Rows of unequal length are padded
  // to the longest of `peers`, which include them.
  void Gather(std::span<const int64_t> rows, std::span<const int64_t> peers,
              const Augmentation& augmentation = {});
  void Gather(std::span<const int64_t> rows) { Gather(rows, rows); }
  // Makes one row of them all. In the field `labels`, each row's first value becomes padding, so
  // that the row before it is not asked to predict it. A row's fields must be equally long.
  void GatherEndToEnd(std::span<const int64_t> rows, size_t labels);
  // Returns one tensor for each field. A second call for the same rows queues nothing. Throws if
  // their file has changed, which Gather must not do, since it may run within a collective.
  std::span<const at::Tensor> Deliver();

  // rows() and labels() describe the batch that Deliver returned last.
  int64_t rows() const { return tensors_.front().size(0); }
  // This is valid only if the last field holds the labels of a built-in loss.
  const at::Tensor& labels() const { return tensors_.back(); }
  // Null unless each row is a blend of two.
  const BlendedLabels* blended() const { return images_ ? images_->blended() : nullptr; }

  // The lengths of the rows that were last gathered, if they lie end to end; otherwise empty.
  const std::vector<int64_t>& joined_lengths() const { return joined_lengths_; }

 private:
  const Dataset* dataset_;
  std::vector<Upload> uploads_;
  // If it is set, it takes the place of the first upload.
  std::optional<ImageBatch> images_;
  std::vector<at::Tensor> tensors_;
  std::vector<int64_t> joined_lengths_;
  absl::Status unchanged_;
};

}  // namespace muster
