#pragma once

#include <cmath>
#include <limits>

namespace muster {

// Whether `value` is within the range of a float, which NaN is not.
inline bool FitsFloat(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

// Standardizes a value in float64. All formats share this formula, so that they give the same bits.
struct Scaling {
  double mean = 0;
  double scale = 1;

  double Apply(double value) const { return (value - mean) / scale; }
};

}  // namespace muster
