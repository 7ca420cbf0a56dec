#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "common/base/random.h"

namespace muster {

// Returns the number at place `index` in the shuffled order of [0, size) that `key` picks. It needs
// no memory, so it serves billions of rows. Checkpoints rely on it, so the formula must not change.
inline int64_t ShuffledAt(int64_t index, int64_t size, const Random& key) {
  constexpr uint64_t kRounds = 8;
  // With fewer bits, some orders of a few numbers would be much more likely than others.
  constexpr int kLeastHalfBits = 3;
  const int bits = std::bit_width(static_cast<uint64_t>(size - 1));
  const int half_bits = std::max((bits + 1) / 2, kLeastHalfBits);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  // A Feistel network shuffles all numbers of that many bits. Those beyond `size` go through again.
  auto number = static_cast<uint64_t>(index);
  do {
    uint64_t high = number >> half_bits;
    uint64_t low = number & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      high = std::exchange(low, high ^ (key.With(low * kRounds + round).Next() & mask));
    }
    number = high << half_bits | low;
  } while (std::cmp_greater_equal(number, size));
  return static_cast<int64_t>(number);
}

}  // namespace muster
