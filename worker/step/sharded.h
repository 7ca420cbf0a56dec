#pragma once

#include <memory>

#include "worker/step/step_engine.h"

namespace muster {

// Each device keeps one shard of the trained parameters and their moments, and perhaps copies of
// others. With several groups, each has a whole set of shards. A step's last collective starts only
// once all of them have their summed gradients and Muon's directions. So if any device applies the
// step, each of the others can, with no more than its `Change`.
std::unique_ptr<StepEngine> MakeShardedEngine(const DeviceContext& context);

// Updates this device's shards from the gradients that they hold.
void UpdateShards(const DeviceContext& context, const Change& change,
                  const float* anchor = nullptr);

}  // namespace muster
