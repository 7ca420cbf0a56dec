#pragma once

#include <cmath>
#include <limits>

namespace muster {

// False for NaN too.
inline bool FitsFloat(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

// The one formula that all formats share, so that they give the same bits.
struct Scaling {
  double mean = 0;
  double scale = 1;

  double Apply(double value) const { return (value - mean) / scale; }
};

}  // namespace muster
