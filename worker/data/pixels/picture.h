#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/kernels/resize/resize.h"

namespace muster {

using kernels::kPixelBytes;

struct PixelBox {
  bool operator==(const PixelBox&) const = default;

  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
};

// A part of an image, with four bytes for each pixel: red, green, blue, and one that means nothing.
class Picture {
 public:
  // Keeps the memory that it has, and leaves the pixels undefined.
  void Reset(const PixelBox& box) {
    box_ = box;
    if (bytes_.size() < stride() * box.height) bytes_ = std::vector<uint8_t>(stride() * box.height);
  }

  const PixelBox& box() const { return box_; }
  size_t stride() const { return size_t{kPixelBytes} * box_.width; }
  std::span<uint8_t> bytes() { return std::span(bytes_).first(stride() * box_.height); }

  // The coordinates are the whole image's.
  uint8_t* At(int x, int y) {
    return &bytes_[((y - box_.top) * stride()) + (size_t{kPixelBytes} * (x - box_.left))];
  }

 private:
  PixelBox box_;
  std::vector<uint8_t> bytes_;
};

// The pixel's brightness by ITU-R 601, rounded as Pillow does.
inline uint8_t Luma(const uint8_t* pixel) {
  return ((pixel[0] * 19595) + (pixel[1] * 38470) + (pixel[2] * 7471) + 0x8000) >> 16;
}

}  // namespace muster
