#include "server/core/speed_advice.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_format.h>

#include "common/spec/strategy_kind.h"

namespace muster {
namespace {

constexpr double kLeastTimedSeconds = 0.5;
// A smaller difference may be noise.
constexpr double kLeastSlowdown = 1.25;

std::string StepTimeText(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.3g ms", 1e3 * seconds)
                     : absl::StrFormat("%.3g s", seconds);
}

// What the members' timings say of one step.
struct StepCost {
  double seconds = 0;
  // If the worker with the most devices did the work of all, and exchanged nothing.
  double seconds_alone = 0;
  int least_workers = 1;
};

std::optional<StepCost> CostOf(const stored::v1::Generation& generation, const Roster& roster) {
  StepCost cost;
  int most_devices = 1;
  for (const auto& member : generation.members()) {
    const auto seat = roster.find(member.worker());
    if (seat == roster.end()) return std::nullopt;
    const TimeSplit::Span span = seat->second.time_split.recent();
    if (span.steps <= 0 || span.Seconds() < kLeastTimedSeconds) return std::nullopt;
    const auto steps = static_cast<double>(span.steps);
    const auto& [data, forward_backward, communication, ordering, update] = span.seconds;
    cost.seconds += span.Seconds() / steps / generation.members_size();
    // Fewer workers would not save the wait for the order server.
    cost.seconds_alone += (span.Seconds() - communication) / steps * member.devices();
    cost.least_workers = std::max(cost.least_workers, seat->second.report.least_workers());
    most_devices = std::max(most_devices, member.devices());
  }
  cost.seconds_alone /= most_devices;
  return cost;
}

}  // namespace

std::optional<std::string> SpeedAdvice::Observe(const stored::v1::Generation& generation,
                                                const Roster& roster) {
  // Each site is there for its rows.
  if (generation.spec().data().has_private_()) return std::nullopt;
  const int workers = generation.members_size();
  const std::optional<StepCost> cost = CostOf(generation, roster);
  if (cost) step_seconds_[workers] = cost->seconds;
  if (workers == 1) return "";
  if (!cost) return std::nullopt;

  const auto fastest =
      std::ranges::min_element(step_seconds_.begin(), step_seconds_.upper_bound(workers), {},
                               [](const auto& timing) { return timing.second; });
  int fewer = fastest->first;
  std::string evidence;
  if (cost->seconds >= kLeastSlowdown * fastest->second) {
    evidence = absl::StrFormat("took %s on %d", StepTimeText(fastest->second), fewer);
  } else if (!step_seconds_.contains(1) && cost->least_workers == 1 &&
             cost->seconds >= kLeastSlowdown * cost->seconds_alone) {
    fewer = 1;
    evidence = absl::StrFormat("would take about %s on 1", StepTimeText(cost->seconds_alone));
  } else {
    return "";
  }
  return absl::StrFormat(
      "more workers are making this job slower: a step takes %s on %d workers, and %s; use %d, or "
      "a %s",
      StepTimeText(cost->seconds), workers, evidence, fewer,
      Averages(generation.spec()) ? "longer period" : "larger batch_size");
}

}  // namespace muster
