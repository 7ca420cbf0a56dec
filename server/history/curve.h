// A curve of bounded size, however many steps go into it: when it is full, its points merge in
// pairs.
#pragma once

#include <cstdint>

#include "muster/stored/v1/history.pb.h"

namespace muster {

inline constexpr int kMaxCurvePoints = 600;

struct LoggedStep {
  int64_t step = 0;
  double time = 0;
  double loss = 0;
  double learning_rate = 0;
};

// Passes over a step that the curve has reached already.
void Extend(stored::v1::Curve& curve, const LoggedStep& logged);
// Removes each point that holds a step after `step`.
void CutBack(stored::v1::Curve& curve, int64_t step);

}  // namespace muster
