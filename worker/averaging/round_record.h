// What is written down about a round: its counters and its lines of metrics.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "muster/protocol/v1/session.pb.h"
#include "worker/averaging/local_round.h"

namespace muster {

// Returns the most steps that any partition took, going by `totals`.
int64_t MostSteps(const RoundPlan& plan, RoundTotals& totals);

// Adds a round to `counters`, from `totals` that are summed over all workers. The job's step grows
// by the most that a partition took, so it grows in every round, whoever takes part.
stored::v1::Counters CountRound(const stored::v1::Generation& generation, const Round& round,
                                RoundTotals& totals, stored::v1::Counters counters);

// `losses` has a sum and a count for each of the last logged steps before `counters`.
std::vector<protocol::v1::StepMetrics> MetricsOf(const stored::v1::Generation& generation,
                                                 const Round& round, std::span<const double> losses,
                                                 const stored::v1::Counters& counters);

}  // namespace muster
