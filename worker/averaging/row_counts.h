#pragma once

#include <vector>

#include <absl/status/status.h>

#include "muster/stored/v1/checkpoint.pb.h"
#include "worker/averaging/round_context.h"
#include "worker/data/moments.h"

namespace muster {

// Notes the rows of each partition that is present. Before the first step, sites also pool the
// moments of their columns, which then stay as they are, since the model learns on that scale. All
// workers call it at the start of a generation.
absl::Status ExchangeRowCounts(const RoundContext& context, stored::v1::Counters& counters);

std::vector<Moments> PooledMoments(const stored::v1::Counters& counters);

}  // namespace muster
