#include "worker/step/matrix_directions.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

Matrix Shaped(int64_t rows, int64_t columns) {
  return {.range = {0, rows * columns}, .rows = rows, .columns = columns};
}

// The third has no more elements than the first two, but costs more than all others together.
TEST(ShareOutMatrices, GoesByCost) {
  const std::vector matrices = {Shaped(8, 512), Shaped(512, 8), Shaped(64, 64), Shaped(16, 16)};
  EXPECT_THAT(ShareOutMatrices(matrices, 2), testing::ElementsAre(1, 1, 0, 1));
  EXPECT_THAT(ShareOutMatrices(matrices, 5), testing::ElementsAre(1, 2, 0, 3));
}

}  // namespace

}  // namespace muster
