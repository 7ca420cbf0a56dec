#pragma once

#include <algorithm>
#include <cstdint>

namespace muster {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Floats in a cache line.
inline constexpr int64_t kLineFloats = 16;

inline int64_t WholeLines(int64_t floats) {
  return (floats + kLineFloats - 1) / kLineFloats * kLineFloats;
}

// Empty if they have nothing in common.
inline Range Overlap(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// Part `index` of [0, total) cut into `parts` nearly equal ones, at multiples of `unit`.
inline Range Share(int64_t total, int64_t index, int64_t parts, int64_t unit = 1) {
  const int64_t units = (total + unit - 1) / unit;
  const auto cut = [&](int64_t at) {
    return std::min(total, (units / parts * at + std::min(at, units % parts)) * unit);
  };
  return {cut(index), cut(index + 1)};
}

}  // namespace muster
