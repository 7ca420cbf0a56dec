#pragma once

#include <optional>

#include <absl/status/statusor.h>

#include "common/formats/checkpoint_search.h"
#include "worker/step/device_context.h"
#include "worker/workload/topology.h"

namespace muster {

// Whether the shards in use, and the partitions in them, are where the topology wants them. All
// devices call it, and get the same answer.
absl::StatusOr<bool> ShardsAreInPlace(const DeviceContext& context, const Topology& topology);

// Fills `fresh`, which has its layouts and its placement, from the shards in use. All devices call
// it. `checkpoint` is null unless those shards are still in files, and empty but on their loader.
absl::Status ReceiveShards(const DeviceContext& context, const Topology& topology,
                           const std::optional<FoundCheckpoint>* checkpoint, DeviceShards& fresh);

}  // namespace muster
