#pragma once

#include <cstdint>

#include "common/base/random.h"

namespace muster {

// Cuts the rows into `count` ranges of nearly equal size, and picks a random row from each. It
// needs no memory. Checkpoints rely on the choice, so the formulas must not change.
class Strata {
 public:
  // `count` is at least 1, and less than `rows`.
  Strata(int64_t rows, int64_t count, const Random& key) : rows_(rows), count_(count), key_(key) {}

  int64_t rows() const { return rows_; }
  int64_t count() const { return count_; }

  // Returns the row that is picked from a stratum, or rows() for the stratum after the last.
  int64_t Picked(int64_t stratum) const {
    if (stratum == count_) return rows_;
    const int64_t first = FirstRow(stratum);
    return first + static_cast<int64_t>(key_.With(stratum).Below(FirstRow(stratum + 1) - first));
  }

  // Returns the row at `index` among those that are not picked.
  int64_t Unpicked(int64_t index) const {
    const auto stratum = static_cast<int64_t>((Wide(index + 1) * count_ - 1) / (rows_ - count_));
    const int64_t row = index + stratum;
    return row < Picked(stratum) ? row : row + 1;
  }

 private:
  static __uint128_t Wide(int64_t number) { return static_cast<uint64_t>(number); }
  int64_t FirstRow(int64_t stratum) const {
    return static_cast<int64_t>(Wide(stratum) * rows_ / count_);
  }

  int64_t rows_;
  int64_t count_;
  Random key_;
};

}  // namespace muster
