#include "common/protocol/time_split.h"

#include <gmock/gmock.h>

namespace muster {
namespace {

using testing::ElementsAre;

protocol::v1::Report At(int64_t generation, int64_t step, double compute, double communication) {
  protocol::v1::Report report;
  report.set_generation(generation);
  report.mutable_counters()->set_step(step);
  report.mutable_counters()->mutable_phase_seconds()->set_forward_backward(compute);
  report.mutable_counters()->mutable_phase_seconds()->set_communication(communication);
  return report;
}

TEST(TimeSplit, LeavesOutTheTimeThatCameWithAnotherWorkersState) {
  TimeSplit split;
  for (const auto& report : {At(1, 0, 0, 0), At(1, 1, 1, 1), At(1, 3, 2, 4),
                             // It is a step behind, and is given the state of a slow peer.
                             At(2, 3, 2, 4), At(2, 3, 2, 4), At(2, 4, 900, 1), At(2, 5, 901, 3)}) {
    split.Observe(report);
  }
  EXPECT_EQ(split.total().steps, 3);
  EXPECT_THAT(split.total().seconds, ElementsAre(0, 2, 5, 0, 0));
  EXPECT_EQ(split.recent().steps, 1);
  EXPECT_THAT(split.recent().seconds, ElementsAre(0, 1, 2, 0, 0));
}

TEST(TimeSplit, RecentForgetsOldSteps) {
  TimeSplit split;
  for (int step = 0; step <= 100; ++step) split.Observe(At(1, step, step, 0));
  for (int step = 1; step <= 10; ++step) split.Observe(At(1, 100 + step, 100, step));
  EXPECT_EQ(split.recent().WorkSeconds(), 0);
  EXPECT_GE(split.recent().Seconds(), 5);
  EXPECT_EQ(split.total().WorkSeconds(), 99);
}

}  // namespace
}  // namespace muster
