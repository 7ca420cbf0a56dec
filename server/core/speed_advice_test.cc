#include "server/core/speed_advice.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

namespace muster {
namespace {

// Each worker spends these seconds in each of its steps.
std::optional<std::string> AdviceFor(SpeedAdvice& advice, int workers, double work,
                                     double communication, int least_workers = 1) {
  stored::v1::Generation generation;
  Roster roster;
  for (int index = 0; index < workers; ++index) {
    auto& member = *generation.add_members();
    member.set_worker(absl::StrCat(index));
    member.set_devices(1);
    Seat& seat = roster[member.worker()];
    seat.report.set_least_workers(least_workers);
    for (const int step : {0, 1, 101}) {
      stored::v1::Counters& counters = *seat.report.mutable_counters();
      counters.set_step(step);
      counters.mutable_phase_seconds()->set_forward_backward(step * work);
      counters.mutable_phase_seconds()->set_communication(step * communication);
      seat.time_split.Observe(seat.report);
    }
  }
  return advice.Observe(generation, roster);
}

TEST(SpeedAdvice, NamesOneWorkerOnlyIfThatWouldFitAndBeFaster) {
  SpeedAdvice advice;
  EXPECT_THAT(AdviceFor(advice, 2, 0.01, 0.03).value(),
              testing::HasSubstr("40 ms on 2 workers, and would take about 20 ms on 1"));
  EXPECT_EQ(AdviceFor(advice, 2, 0.01, 0.03, /*least_workers=*/2), "");
  EXPECT_EQ(AdviceFor(advice, 8, 0.01, 0.03), "");
  EXPECT_EQ(AdviceFor(advice, 2, 1e-4, 3e-4), std::nullopt) << "too short to tell";
}

TEST(SpeedAdvice, RemembersWhatFewerWorkersTook) {
  SpeedAdvice advice;
  EXPECT_EQ(AdviceFor(advice, 4, 0.02, 0.01), "");
  EXPECT_THAT(AdviceFor(advice, 8, 0.01, 0.04).value(),
              testing::HasSubstr("50 ms on 8 workers, and took 30 ms on 4; use 4"));
}

}  // namespace
}  // namespace muster
