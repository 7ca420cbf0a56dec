#pragma once

#include <span>
#include <vector>

#include "common/protocol/time_split.h"

namespace muster {

// For each worker of one group, whether the others wait for it: its own work in a step takes at
// least 1.5 times the median of theirs, and the excess is at least a tenth of the step. Spans under
// a second are not judged.
std::vector<bool> FindStragglers(std::span<const TimeSplit::Span> recent);

}  // namespace muster
