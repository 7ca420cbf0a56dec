#pragma once

#include <cstdint>
#include <span>

#include "worker/optim/matrices.h"

namespace muster {

// Computes Muon's direction for one matrix after another, by five Newton-Schulz iterations. They
// run in float32, since bfloat16 would magnify the rounding that differs with the workers.
class Orthogonalizer {
 public:
  // Allocates all the memory that any of `matrices` needs.
  Orthogonalizer(std::span<const Matrix> matrices, at::Device device);

  // Replaces the flat `values` of `matrix` with its direction. That is scaled to the size of
  // AdamW's, as by PyTorch's `match_rms_adamw`, so that one learning rate serves both.
  void Run(const Matrix& matrix, const at::Tensor& values) const;

  // The floats of working memory for a matrix, and the multiplications of one iteration.
  static int64_t SpaceFor(const Matrix& matrix);
  static double CostOf(const Matrix& matrix);

 private:
  at::Tensor space_;
};

}  // namespace muster
