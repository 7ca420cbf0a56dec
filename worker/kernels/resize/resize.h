#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// The two passes of an antialiased resize, on pixels of four bytes. They round as Pillow does.
namespace muster::kernels {

inline constexpr int kPixelBytes = 4;
inline constexpr int kTapWeightBits = 22;

// For each pixel along one side of the result, the run of source pixels that it is a mean of.
struct Taps {
  int size() const { return static_cast<int>(first.size()); }

  std::vector<int> first;
  std::vector<int> count;
  // In fixed point, with `stride` places for each pixel.
  std::vector<int32_t> weights;
  size_t stride = 0;
};

// Rows of pixels, whose first has the coordinate `origin` along the side that is resized.
struct PixelRows {
  const uint8_t* bytes;
  size_t stride;
  int origin;
};

// Changes the width of `rows` rows. Those of the result follow each other with no gap.
void ResizeAcross(const Taps& taps, PixelRows source, int rows, uint8_t* result);

// Changes the height of `columns` columns.
void ResizeDown(const Taps& taps, PixelRows source, int columns, uint8_t* result,
                size_t result_stride);

}  // namespace muster::kernels
