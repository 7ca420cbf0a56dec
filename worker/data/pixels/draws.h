#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/random.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/pixels/colors.h"

// The random choices of torchvision's transforms. A job's result follows from the order in which
// they use the numbers, so that must not change.
namespace muster {

// What happens to one image, in this order.
struct Transform {
  PixelBox crop;
  // The crop's new size.
  int64_t width = 0;
  int64_t height = 0;
  // The corner of the square that is taken from that. Where it reaches outside, it is black.
  int64_t left = 0;
  int64_t top = 0;
  bool flips = false;
  std::vector<std::pair<ColorChange, double>> colors;
};

// `format` has its defaults. Without `random`, the image is resized and its centre is taken.
Transform DrawTransform(const v1::Images& format, const v1::Augment& augment, int width, int height,
                        std::optional<Random> random);

// How one step blends each image with the one before it in the global batch.
struct Blending {
  // Of the image's own label, and without a box also of its own pixels.
  double own_share = 1;
  // For CutMix: the pixels that come from the other image.
  std::optional<PixelBox> box;
};

// `augment` must have mixup or cutmix.
Blending DrawBlending(const v1::Augment& augment, int size, Random random);

}  // namespace muster
