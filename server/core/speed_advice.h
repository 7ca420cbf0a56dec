#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/core/placement/roster.h"

namespace muster {

// Notices from the workers' own timings when a job would be faster with fewer of them.
class SpeedAdvice {
 public:
  // Takes the generation that is training. Returns the advice, which is empty if there is none, or
  // nothing if the generation has not run for long enough to tell.
  std::optional<std::string> Observe(const stored::v1::Generation& generation,
                                     const Roster& roster);
  // Steps are about to cost something else than they did.
  void ForgetTimings() { step_seconds_.clear(); }

 private:
  // The latest time of a step, by the number of workers.
  std::map<int, double> step_seconds_;
};

}  // namespace muster
