// Whether the seats of a sharded job still hold its whole state between them.
#pragma once

#include <cstdint>

#include "server/core/placement/roster.h"

namespace muster {

struct Coverage {
  // A seat with shards of `cut` at their newest step; null if no cut is whole. Any others are one
  // step behind at most, and can catch up from this one.
  const Seat* holder = nullptr;
  int64_t cut = 0;
};

// The newest cut of which every shard has a holder.
Coverage FindCoverage(const Roster& roster);

bool HoldsShardsOf(const Seat& seat, int64_t cut);

}  // namespace muster
