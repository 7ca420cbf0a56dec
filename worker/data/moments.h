#pragma once

#include <cmath>
#include <cstdint>

namespace muster {

// A running mean and deviation by Welford's method, which is exact for a constant column.
class Moments {
 public:
  Moments() = default;
  Moments(int64_t count, int64_t blanks, double mean, double squares)
      : count_(count), blanks_(blanks), mean_(mean), squares_(squares) {}

  void Add(double value) {
    const double distance = value - mean_;
    mean_ += distance / static_cast<double>(++count_);
    squares_ += distance * (value - mean_);
  }
  void AddBlank() { ++blanks_; }

  bool operator==(const Moments&) const = default;

  // The count leaves out the blanks, as do the mean and the squares.
  int64_t count() const { return count_; }
  int64_t blanks() const { return blanks_; }
  double mean() const { return mean_; }
  // The sum of the squared distances from the mean.
  double squares() const { return squares_; }
  // The population standard deviation, once the blanks hold the mean.
  double Deviation() const { return std::sqrt(squares_ / static_cast<double>(count_ + blanks_)); }
  // Returns the deviation, or 1 for a constant or empty column.
  double Scale() const { return Deviation() > 0 ? Deviation() : 1; }

 private:
  int64_t count_ = 0;
  int64_t blanks_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace muster
