#include "server/http/stragglers.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::Each;
using testing::ElementsAre;

TimeSplit::Span Worker(double work, double waiting, int64_t steps = 10) {
  return {steps, {0, work, waiting, 0, 0}};
}

std::vector<bool> Among(const std::vector<TimeSplit::Span>& group) { return FindStragglers(group); }

TEST(Stragglers, AreThoseThatTheOthersWaitFor) {
  EXPECT_THAT(Among({Worker(2, 4), Worker(5, 1)}), ElementsAre(false, true));
  EXPECT_THAT(Among({Worker(5, 1), Worker(2, 4), Worker(2.2, 3.8)}),
              ElementsAre(true, false, false));
  EXPECT_THAT(Among({Worker(5, 1), Worker(2, 4), Worker(2, 4), Worker(5, 1)}),
              ElementsAre(true, false, false, true));
}

TEST(Stragglers, AreJudgedByTheStep) {
  EXPECT_THAT(Among({Worker(2, 1, 10), Worker(4, 2, 20)}), Each(false));
}

TEST(Stragglers, NeedAClearAndCostlyDifference) {
  EXPECT_THAT(Among({Worker(4, 2), Worker(5.9, 0.1)}), Each(false));
  EXPECT_THAT(Among({Worker(0.1, 5.9), Worker(0.5, 5.5)}), Each(false));
  EXPECT_THAT(Among({Worker(0.1, 0.5), Worker(0.5, 0.1)}), Each(false));
  EXPECT_THAT(Among({Worker(0, 0, 0), Worker(5, 1)}), Each(false));
}

}  // namespace
}  // namespace muster
