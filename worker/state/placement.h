#pragma once

#include <set>
#include <span>
#include <vector>

#include "muster/stored/v1/job_record.pb.h"

namespace muster {

// For each shard, the ranks that hold it.
using Placement = std::vector<std::set<int>>;

// Where training needs the shards: each on the rank of its number and, with `redundancy`, also on
// the next worker. `device_counts` has one for each worker.
Placement PlaceShards(std::span<const int> device_counts, bool redundancy);

// Where they are at the start of the generation.
Placement FindShards(const stored::v1::Generation& generation);

}  // namespace muster
