#pragma once

#include <cstdint>

#include "worker/data/order/block_order.h"

namespace muster {

// The sizes at which a table leaves memory. Only tests use other values.
struct TableBudget {
  // Cells beyond this go to disk while a table is read, and encoded rows beyond it are mapped.
  int64_t memory_bytes = 256 << 20;

  // A table past one of these three is read in blocks, and one past the first two also holds out
  // other rows. Checkpoints rely on the rows' order, so these and `block_bytes` must not change.
  int64_t large_rows = 50'000'000;
  int64_t large_cells = 500'000'000;
  int64_t large_input_bytes = int64_t{4} << 30;
  int64_t block_bytes = 32 << 10;

  // More than a window, since a job's partitions and sources change windows at different steps.
  int64_t cached_blocks = kWindowBlocks * 3 / 2;

  bool IsLarge(int64_t rows, int64_t columns) const {
    return rows > large_rows || rows > large_cells / columns;
  }
};

}  // namespace muster
