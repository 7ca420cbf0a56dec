#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <vector>

#include "common/base/random.h"
#include "worker/base/range.h"

namespace muster {

// How many blocks a job's rows are drawn from at one time, over all its partitions and sources.
inline constexpr int64_t kWindowBlocks = 2048;

// Shuffles one partition's rows of a table that is read from disk in blocks. A pass permutes the
// blocks, cuts them into windows, and shuffles the rows within each window, so that it reads each
// block once. Checkpoints rely on the order, so it must not change. For any number of threads.
//
// Partitions take whole blocks in turn, and then single rows of what is left at the two ends. So
// each has as many rows as if they took single rows throughout.
class BlockOrder {
 public:
  struct Layout {
    // The rows that the partitions share. Blocks start at the multiples of `block_rows`.
    Range rows;
    int64_t partition = 0;
    int64_t partitions = 1;
    int64_t block_rows = 1;
    // The job has this many orders, which share kWindowBlocks equally.
    int64_t orders = 1;
  };

  BlockOrder(const Layout& layout, const Random& key);

  // Appends the rows at `places`, which count on from one pass into the next.
  void AddRows(Range places, std::vector<int64_t>& rows) const;

 private:
  struct Window {
    int64_t first_place = 0;
    std::vector<int64_t> rows;
  };

  const Window& WindowAt(int64_t place) const;
  void Fill(int64_t place, Window& window) const;

  Layout layout_;
  Random key_;
  // The rows before the first whole block.
  int64_t head_rows_;
  // These three count the partition's own.
  int64_t rows_;
  int64_t blocks_;
  int64_t windows_;

  mutable std::mutex mutex_;
  // The latest comes first. A step may span two windows, and each device asks for its rows.
  mutable std::array<Window, 2> recent_;
};

}  // namespace muster
