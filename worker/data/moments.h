#pragma once

#include <cmath>
#include <cstdint>

namespace muster {

// A running mean and deviation by Welford's method, which is exact for a constant column.
class Moments {
 public:
  void Add(double value) {
    const double distance = value - mean_;
    mean_ += distance / static_cast<double>(++count_);
    squares_ += distance * (value - mean_);
  }

  int64_t count() const { return count_; }
  double mean() const { return mean_; }
  // The population standard deviation, or 1 if that is 0.
  double Scale() const {
    const double deviation = std::sqrt(squares_ / static_cast<double>(count_));
    return deviation > 0 ? deviation : 1;
  }

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace muster
