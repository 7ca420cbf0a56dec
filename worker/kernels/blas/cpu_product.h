// A float32 matrix product on the calling thread, for the widest vectors that the CPU has.
#pragma once

#include <cstdint>

namespace muster::kernels {

// A matrix that is one factor of a product. One of its strides must be 1.
struct Factor {
  const float* At(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }

  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

// result = scale * left * right + keep * result, where `left` is rows × depth and `right` is
// depth × columns. If `keep` is 0, the result is not read.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Factor left;
  Factor right;
  float* result;
  int64_t result_row_stride;
  float scale = 1;
  float keep = 0;
};

// `depth` is at least 1. The bits of an element do not depend on its place, so a product may be cut
// up among threads in any way. They do depend on the instruction set.
void Multiply(const Product& product);

}  // namespace muster::kernels
