#include "worker/model/sketch/projection.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

constexpr int64_t kFrom = 100;

// Dense, folded with a remainder, folded evenly, and only flipped.
class Projections : public testing::TestWithParam<int64_t> {
 protected:
  static Projection Draw(uint64_t seed) {
    Random random(RandomUse::kSketch, {seed});
    return {kFrom, GetParam(), random};
  }

  at::Tensor values = at::arange(3 * kFrom, at::kFloat).cos().add(1).view({3, 1, kFrom});
};

TEST_P(Projections, ApplyIsTheProductWithTheRows) {
  const Projection projection = Draw(0);
  const at::Tensor matrix = projection.Rows(at::arange(kFrom));
  EXPECT_TRUE(projection.Apply(values).allclose(values.matmul(matrix), 1e-5, 1e-5));
}

TEST_P(Projections, KeepsSquaredLengthsOnAverage) {
  constexpr int kDraws = 400;
  double total = 0;
  for (int seed = 0; seed < kDraws; ++seed)
    total += Draw(seed).Apply(values).square().sum().item<double>();
  // One draw deviates by at most the root of 2 / 16, so this is five standard errors.
  EXPECT_NEAR(total / kDraws / values.square().sum().item<double>(), 1, 0.09);
}

INSTANTIATE_TEST_SUITE_P(Widths, Projections, testing::Values(16, 33, 50, kFrom));

}  // namespace
}  // namespace muster
