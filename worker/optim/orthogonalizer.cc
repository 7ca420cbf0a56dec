#include "worker/optim/orthogonalizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "worker/base/allocate.h"
#include "worker/base/slice.h"

namespace muster {
namespace {

// An iteration is X ← aX + (bA + cA²)X, where A = XXᵀ.
constexpr double kLinearTerm = 3.4445;
constexpr double kCubicTerm = -4.7750;
constexpr double kQuinticTerm = 2.0315;
constexpr int kIterations = 5;
constexpr double kLeastNorm = 1e-7;
// The root mean square of a typical update of AdamW.
constexpr double kAdamWSize = 0.2;

int64_t ShorterSide(const Matrix& matrix) { return std::min(matrix.rows, matrix.columns); }

}  // namespace

Orthogonalizer::Orthogonalizer(std::span<const Matrix> matrices, at::Device device) {
  int64_t floats = 0;
  for (const Matrix& matrix : matrices) floats = std::max(floats, SpaceFor(matrix));
  if (floats > 0) space_ = AllocateZeros(floats, at::kFloat, device);
}

int64_t Orthogonalizer::SpaceFor(const Matrix& matrix) {
  return WholeLines(matrix.range.size()) +
         2 * WholeLines(ShorterSide(matrix) * ShorterSide(matrix));
}

double Orthogonalizer::CostOf(const Matrix& matrix) {
  const auto side = static_cast<double>(ShorterSide(matrix));
  return side * (2 * static_cast<double>(matrix.range.size()) + side * side);
}

void Orthogonalizer::Run(const Matrix& matrix, const at::Tensor& values) const {
  int64_t used = 0;
  const auto take = [&](int64_t rows, int64_t columns) {
    const int64_t begin = std::exchange(used, used + WholeLines(rows * columns));
    return Slice(space_, {begin, begin + rows * columns}).view({rows, columns});
  };
  const int64_t side = ShorterSide(matrix);
  at::Tensor gram = take(side, side);
  at::Tensor polynomial = take(side, side);
  // The two swap in each iteration. Their number is odd, so the last one writes `values`.
  static_assert(kIterations % 2 == 1);
  at::Tensor next = values.view({matrix.rows, matrix.columns});
  at::Tensor current = take(matrix.rows, matrix.columns);
  current.copy_(next).div_(next.norm().clamp_min(kLeastNorm));

  // For a tall matrix, the transposed formula has the smaller products.
  const bool tall = matrix.rows > matrix.columns;
  const double size = kAdamWSize * std::sqrt(std::max(matrix.rows, matrix.columns));
  for (int iteration = 1; iteration <= kIterations; ++iteration) {
    at::mm_out(gram, tall ? current.t() : current, tall ? current : current.t());
    at::addmm_out(polynomial, gram, gram, gram, kCubicTerm, kQuinticTerm);
    const double scale = iteration == kIterations ? size : 1;
    at::addmm_out(next, current, tall ? current : polynomial, tall ? polynomial : current,
                  scale * kLinearTerm, scale);
    std::swap(current, next);
  }
}

}  // namespace muster
