#include "server/history/curve.h"

#include <cmath>

#include <gtest/gtest.h>

namespace muster {
namespace {

using stored::v1::Curve;

// The loss is the step.
Curve Ramp(int64_t steps) {
  Curve curve;
  for (int64_t step = 1; step <= steps; ++step) {
    Extend(curve, {.step = step, .loss = static_cast<double>(step)});
  }
  return curve;
}

TEST(Curve, StaysSmallAndKeepsEachStridesMeanAndRange) {
  const Curve curve = Ramp(1'000'000);
  EXPECT_LE(curve.points_size(), kMaxCurvePoints);
  EXPECT_GE(curve.points_size(), kMaxCurvePoints / 2);
  int64_t before = 0;
  for (const Curve::Point& point : curve.points()) {
    EXPECT_EQ(point.count(), point.step() - before);
    EXPECT_EQ(point.least_loss(), before + 1);
    EXPECT_EQ(point.most_loss(), point.step());
    EXPECT_NEAR(point.loss(), (point.least_loss() + point.most_loss()) / 2, 1e-5);
    before = point.step();
  }
  EXPECT_EQ(before, 1'000'000);
}

TEST(Curve, TakesAStepAgainOnlyAfterItIsCutBack) {
  Curve curve = Ramp(10);
  Extend(curve, {.step = 8, .loss = -1});
  EXPECT_EQ(curve.SerializeAsString(), Ramp(10).SerializeAsString());
  CutBack(curve, 7);
  Extend(curve, {.step = 8, .loss = -1});
  ASSERT_EQ(curve.points_size(), 8);
  EXPECT_EQ(curve.points(7).loss(), -1);
}

TEST(Curve, LeavesOutALossThatIsNotFinite) {
  Curve curve;
  curve.set_halvings(2);
  int64_t step = 0;
  for (const double loss : {std::nan(""), 1.0, 3.0, HUGE_VAL})
    Extend(curve, {.step = ++step, .loss = loss});
  ASSERT_EQ(curve.points_size(), 1);
  EXPECT_EQ(curve.points(0).step(), 4);
  EXPECT_EQ(curve.points(0).loss(), 2);
}

}  // namespace
}  // namespace muster
