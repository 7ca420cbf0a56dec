#include "worker/data/pixels/draws.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(Blending, SharesHaveTheMomentsOfTheBetaDistribution) {
  constexpr int kDraws = 40'000;
  for (const double alpha : {0.001, 0.2, 1.0, 8.0}) {
    v1::Augment augment;
    augment.mutable_mixup()->set_alpha(alpha);
    double sum = 0;
    double squares = 0;
    for (uint64_t step = 0; step < kDraws; ++step) {
      const double share = DrawBlending(augment, 8, Random(RandomUse::kBlending, {step})).own_share;
      sum += share;
      squares += (share - 0.5) * (share - 0.5);
    }
    // Both are about four standard errors.
    const double variance = 1 / (4 * ((2 * alpha) + 1));
    EXPECT_NEAR(sum / kDraws, 0.5, 0.01) << alpha;
    EXPECT_NEAR(squares / kDraws, variance, 0.03 * variance) << alpha;
  }
}

TEST(Transform, ACropLiesWithinAnyImage) {
  v1::Images format;
  format.set_size(8);
  v1::Augment augment;
  for (const double scale : {0.08, 1.0}) augment.mutable_random_resized_crop()->add_scale(scale);
  for (const double ratio : {0.75, 1.33}) augment.mutable_random_resized_crop()->add_ratio(ratio);
  Random random(RandomUse::kAugmentation, {1});
  for (uint64_t draw = 0; draw < 10'000; ++draw) {
    const auto side = [&] { return 1 + static_cast<int>(random.Below(1 << random.Below(17))); };
    const int width = side();
    const int height = side();
    const PixelBox crop = DrawTransform(format, augment, width, height, random.With(draw)).crop;
    ASSERT_TRUE(crop.left >= 0 && crop.width > 0 && crop.left + crop.width <= width) << draw;
    ASSERT_TRUE(crop.top >= 0 && crop.height > 0 && crop.top + crop.height <= height) << draw;
  }
}

}  // namespace
}  // namespace muster
