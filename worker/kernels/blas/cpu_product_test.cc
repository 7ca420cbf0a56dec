#include "worker/kernels/blas/cpu_product.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "worker/kernels/testing/update_suite.h"

namespace muster::kernels {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
// Floats between the rows or columns of a matrix, which are not its own.
constexpr int64_t kGap = 3;

// A random matrix among NaNs, which spoil any sum that strays.
struct Matrix {
  Matrix(int64_t rows, int64_t columns, bool transposed, int seed)
      : run(transposed ? rows : columns),
        buffer(RandomFloats((transposed ? columns : rows) * (run + kGap), seed), seed, kNan),
        factor{buffer.data(), transposed ? 1 : run + kGap, transposed ? run + kGap : 1} {
    for (int64_t end = run; end < buffer.size(); end += run + kGap) {
      std::fill_n(buffer.data() + end, kGap, kNan);
    }
  }

  int64_t run;
  GuardedBuffer buffer;
  Factor factor;
};

void ExpectRightProduct(int64_t rows, int64_t columns, int64_t depth, float scale, float keep) {
  for (const int layout : {0, 1, 2, 3}) {
    SCOPED_TRACE(testing::Message()
                 << rows << " by " << columns << " by " << depth << ", layout " << layout);
    const Matrix left(rows, depth, layout % 2 == 1, 1);
    const Matrix right(depth, columns, layout / 2 == 1, 2);
    const int64_t stride = columns + kGap;
    const std::vector<float> before = RandomFloats(rows * stride, 3);
    GuardedBuffer result(before, 3);
    for (int64_t row = 0; keep == 0 && row < rows; ++row) {
      std::fill_n(result.data() + row * stride, columns, kNan);
    }
    Multiply({rows, columns, depth, left.factor, right.factor, result.data(), stride, scale, keep});

    ASSERT_TRUE(result.GuardsIntact());
    for (int64_t index = 0; index < result.size(); ++index) {
      if (index % stride >= columns) {
        ASSERT_EQ(result.data()[index], before[index]);
        continue;
      }
      double sum = double{keep} * before[index];
      double magnitude = std::abs(sum);
      for (int64_t level = 0; level < depth; ++level) {
        const double term = double{scale} * *left.factor.At(index / stride, level) *
                            *right.factor.At(level, index % stride);
        sum += term;
        magnitude += std::abs(term);
      }
      // A few roundings of the largest partial sum; a missing term is hundreds of times more.
      ASSERT_NEAR(result.data()[index], sum, 1e-6 * magnitude) << "at " << index;
    }
  }
}

class CpuProduct : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0) GTEST_SKIP() << "the CPU lacks it";
    hwy::SetSupportedTargetsForTest(GetParam());
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, CpuProduct, testing::Values(HWY_AVX3, HWY_AVX2, HWY_SSE2),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST_P(CpuProduct, IsRightForEverySizeOfTile) {
  for (int64_t rows = 1; rows <= 13; ++rows) {
    for (int64_t columns = 1; columns <= 130; ++columns) {
      ExpectRightProduct(rows, columns, 1 + (rows + columns) % 35, 1, 0);
    }
  }
}

TEST_P(CpuProduct, IsRightAcrossBlocks) {
  ExpectRightProduct(7, 530, 1030, 1, 0);
  ExpectRightProduct(7, 4200, 5, 1, 0);
  ExpectRightProduct(8, 900, 77, 1, 0);
}

TEST_P(CpuProduct, ScalesAndAdds) {
  ExpectRightProduct(8, 70, 600, 1, 1);
  ExpectRightProduct(8, 70, 600, -0.5, 3);
}

TEST_P(CpuProduct, GivesAnElementTheSameBitsInAnyPart) {
  constexpr int64_t kRows = 20;
  constexpr int64_t kColumns = 150;
  constexpr int64_t kDepth = 600;
  const Matrix left(kRows, kDepth, false, 1);
  const Matrix right(kDepth, kColumns, true, 2);
  std::vector<float> result(kRows * kColumns);
  Product product{kRows, kColumns, kDepth, left.factor, right.factor, result.data(), kColumns};
  Multiply(product);
  const std::vector<float> as_a_whole = result;

  product.rows -= 5;
  product.columns -= 7;
  product.left.data = left.factor.At(5, 0);
  product.right.data = right.factor.At(0, 7);
  product.result += 5 * kColumns + 7;
  Multiply(product);
  EXPECT_EQ(result, as_a_whole);
}

}  // namespace
}  // namespace muster::kernels
