#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace muster {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Floats in a cache line.
inline constexpr int64_t kLineFloats = 16;

inline int64_t DivideUp(int64_t total, int64_t part) { return (total + part - 1) / part; }

inline int64_t WholeLines(int64_t floats) { return DivideUp(floats, kLineFloats) * kLineFloats; }

// Empty if they have nothing in common.
inline Range Overlap(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// Part `index` of [0, total) cut into `parts` nearly equal ones, at multiples of `unit`.
inline Range Share(int64_t total, int64_t index, int64_t parts, int64_t unit = 1) {
  const int64_t units = DivideUp(total, unit);
  const auto cut = [&](int64_t at) {
    return std::min(total, (units / parts * at + std::min(at, units % parts)) * unit);
  };
  return {cut(index), cut(index + 1)};
}

// [0, total) in ranges of `size`, and a shorter last one.
inline std::vector<Range> Pieces(int64_t total, int64_t size) {
  std::vector<Range> pieces;
  for (int64_t begin = 0; begin < total; begin += size) {
    pieces.push_back({begin, std::min(total, begin + size)});
  }
  return pieces;
}

template <typename T>
std::span<T> Part(std::span<T> values, Range range) {
  return values.subspan(range.begin, range.size());
}

}  // namespace muster
