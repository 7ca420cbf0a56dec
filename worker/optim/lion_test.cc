#include <array>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/testing/spec_matchers.h"
#include "worker/kernels/cpu_kernels.h"
#include "worker/optim/optimizer.h"

namespace muster {
namespace {

// Worked by hand. In the second step, the first weight follows its moment against its gradient,
// and the second does not, as it would under beta2.
TEST(Lion, FollowsTheSignOfTheMix) {
  const auto lion = MakeOptimizer(
      SpecOf("optimizer { lion { beta1: 0.25 beta2: 0.5 weight_decay: 1 } }").optimizer());
  std::array<float, 3> weights = {1, 2, 4};
  std::array<float, 3> moment{};
  for (const std::array<float, 3>& gradient : {std::array<float, 3>{16, -8, 0}, {-2, 2, 0}}) {
    const float* start = gradient.data();
    kernels::FusedUpdate(lion->Coefficients({.learning_rate = 0.25, .gradient_scale = 0.5}),
                         {.parameters = weights.data(), .first_moment = moment.data(), .size = 3},
                         {&start, 1});
  }
  EXPECT_THAT(weights, testing::ElementsAre(0.125, 1.0625, 2.25));
  EXPECT_THAT(moment, testing::ElementsAre(1.5, -0.5, 0));
}

}  // namespace

}  // namespace muster
