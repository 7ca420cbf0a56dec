#pragma once

#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/base/range.h"
#include "worker/data/dataset.h"
#include "worker/data/image_rows.h"
#include "worker/device/upload.h"

namespace muster {

// What happens to the images of a training pass.
struct Augmentation {
  Augmented epoch;
  std::optional<Blending> blending;
  // With `blending`: the row before the pass's first, in the step's global batch.
  int64_t row_before = 0;
};

// The second labels of blended images. The tensors keep their memory from batch to batch.
struct BlendedLabels {
  at::Tensor other_labels;
  // A scalar.
  at::Tensor own_share;
};

// Starts to decode these rows, if they are images, with no augmentation.
void ReadRowsAhead(const Dataset& dataset, Range rows);

// Brings images to a device as bytes, and normalizes and blends them there.
class ImageBatch {
 public:
  ImageBatch(const Dataset* dataset, at::Device device);

  void Gather(std::span<const int64_t> rows, const Augmentation& augmentation);
  // Makes tensor() hold what was gathered last. A second call queues nothing.
  void Deliver();

  const at::Tensor& tensor() const { return images_; }
  // Null unless the images that were gathered last are blended.
  const BlendedLabels* blended() const { return blending_ ? &blended_ : nullptr; }

 private:
  void Normalize(const at::Tensor& pixels, const at::Tensor& images) const;

  const Dataset* dataset_;
  Upload pixels_;
  Upload other_labels_;
  Upload own_share_;
  // For each channel, the factor and the addend that normalize a byte.
  at::Tensor factors_;
  at::Tensor addends_;
  at::Tensor images_;
  // It has the row before the first too.
  at::Tensor unblended_;
  BlendedLabels blended_;
  std::optional<Blending> blending_;
  bool is_delivered_ = true;
};

}  // namespace muster
