#pragma once

#include "server/core/placement/roster.h"

namespace muster {

// Puts a generation's sharers into groups: orders them group by group, fills in the sizes, and
// tells each seat its group. Workers of one machine go together first, and then those that were
// together before, since they hold each other's state and probably share a fast network. A group
// may be short. If its shards would then not fit, its workers join the other groups.
void ArrangeGroups(Roster& roster, stored::v1::Generation& generation);

}  // namespace muster
