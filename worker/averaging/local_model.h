#pragma once

#include <memory>
#include <optional>

#include "worker/averaging/round_context.h"
#include "worker/comm/solo_collective.h"
#include "worker/step/step_engine.h"

namespace muster {

// One device's copy of the model with an engine on it, into which one partition after another is
// loaded for its local steps. It holds no state of the job. A round that fails may leave a step
// queued, so discard it then.
struct LocalModel {
  // On the thread of the device. It reads the frozen tensors of `shared` in place if it can. In a
  // group, it has the same shard of the model as `shared`.
  LocalModel(const RoundContext& context, const TrainingState& shared, int index);
  LocalModel(const LocalModel&) = delete;
  LocalModel& operator=(const LocalModel&) = delete;

  void LoadBuffers(const TrainingState& shared) const;

  at::Device device;
  TrainingState state;
  // Where the device's part of a round's message is added up.
  at::Tensor message;
  // The rows of the partition that is loaded.
  RowSource rows;
  PhaseClock clock;
  // It uses one of these two.
  SoloCollective collective;
  std::optional<DeviceShards> shards;
  // Last, so that it waits for the device while all that the steps use still exists.
  std::unique_ptr<StepEngine> engine;
};

}  // namespace muster
