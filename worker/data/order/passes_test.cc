#include "worker/data/order/passes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/random.h"

namespace muster {
namespace {

std::vector<int64_t> Ends(const PassRule& rule, int64_t rows, int devices) {
  std::vector<int64_t> ends;
  for (int rank = 0; rank < devices; ++rank) {
    const std::vector<Range> passes = PassesOf(rule, rows, rank, devices);
    EXPECT_LE(passes.size(), PassesOf(rule, rows, 0, devices).size());
    for (const Range& pass : passes) {
      EXPECT_EQ(pass.begin, ends.empty() ? 0 : ends.back());
      EXPECT_GE(pass.size(), rule.least);
      EXPECT_LT(pass.size(), rule.most + rule.least);
      ends.push_back(pass.end);
    }
  }
  return ends;
}

TEST(Passes, ALoneRowJoinsThePassBeforeIt) {
  EXPECT_THAT(Ends({.least = 2, .most = 4, .fixed = true}, 9, 2), testing::ElementsAre(4, 9));
  EXPECT_THAT(Ends({.least = 2, .most = 8}, 5, 4), testing::ElementsAre(3, 5));
}

TEST(Passes, CoverEachRowOnceAndFixedOnesIgnoreTheDevices) {
  Random random(RandomUse::kPass, {1});
  const auto draw = [&](int64_t least, uint64_t span) {
    return least + static_cast<int64_t>(random.Below(span));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    PassRule rule{.least = draw(1, 2), .fixed = trial % 2 == 0};
    rule.most = draw(rule.least, 9);
    const int64_t rows = draw(rule.least, 40);
    const std::vector<int64_t> ends = Ends(rule, rows, static_cast<int>(draw(1, 7)));
    ASSERT_EQ(ends.back(), rows);
    if (rule.fixed) {
      EXPECT_EQ(ends, Ends(rule, rows, 1));
    }
  }
}

TEST(Passes, ThoseOfVirtualDevicesAreTheSameOnAnyNumberOfRealOnes) {
  Random random(RandomUse::kPass, {2});
  const auto draw = [&](int least, int span) {
    return least + static_cast<int>(random.Below(span));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    PassRule rule{.least = draw(1, 2), .fixed = trial % 2 == 0};
    rule.most = draw(2, 9);
    const int rows = draw(2, 40);
    const int devices = draw(1, 7);
    const int shares = draw(1, 7);
    std::vector<int64_t> ends;
    for (int rank = 0; rank < devices; ++rank) {
      const std::vector<Pass> passes = PassesOfShares(rule, rows, rank, devices, shares);
      EXPECT_LE(passes.size(), PassesOfShares(rule, rows, 0, devices, shares).size());
      for (const Pass& pass : passes) ends.push_back(pass.rows.end);
    }
    ASSERT_EQ(ends, Ends(rule, rows, shares));
  }
}

}  // namespace
}  // namespace muster
