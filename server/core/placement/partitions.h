#pragma once

#include "muster/stored/v1/job_record.pb.h"
#include "server/core/placement/roster.h"

namespace muster {

// Fills in what each member holds, from its report, and then places the partitions.
void DescribePartitions(const Roster& roster, stored::v1::Generation& generation);

// Fills in the partitions that each member of an averaging job's generation runs. A site runs its
// own. Otherwise the sharers get them in proportion to their devices, or group by group, and keep
// what they hold as far as that allows, since moving a partition's state over a slow link costs
// several rounds.
void PlacePartitions(stored::v1::Generation& generation);

}  // namespace muster
