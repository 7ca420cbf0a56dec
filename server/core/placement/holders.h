// Which seats hold a job's state, alone or between them.
#pragma once

#include <set>

#include "server/core/placement/roster.h"

namespace muster {

// Returns a seat at the newest step at which the whole state exists, or null if there is none.
const Seat* FindHolder(const Roster& roster, bool sharded);

// Returns the seats that are leaving, and whose going would take a part of that state along.
std::set<const Seat*> NeededLeavers(const Roster& roster, bool sharded);

// Fills in the cut that a sharded job's generation starts from, and each member's shards of it.
void DescribeShards(const Roster& roster, stored::v1::Generation& generation);

}  // namespace muster
