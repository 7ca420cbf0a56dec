#pragma once

#include <cstdint>
#include <span>

namespace muster {

// Rows that are ready for the model. All methods may be called from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t rows() const = 0;

  // Copies the inputs of `rows`, one after another, into `inputs`.
  virtual void GatherInputs(std::span<const int64_t> rows, float* inputs) const = 0;
  // For cross_entropy: one class for each row, known to be in range.
  virtual void GatherClasses(std::span<const int64_t> rows, int64_t* classes) const = 0;
  // For the other losses: one value for each row and output.
  virtual void GatherTargets(std::span<const int64_t> rows, float* targets) const = 0;
};

}  // namespace muster
