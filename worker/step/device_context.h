#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "common/base/random.h"
#include "common/spec/strategy_kind.h"
#include "worker/base/fault_hook.h"
#include "worker/base/phase_clock.h"
#include "worker/comm/collective.h"
#include "worker/device/backend.h"
#include "worker/model/batch_cut.h"
#include "worker/state/shard_directory.h"
#include "worker/state/training_state.h"
#include "worker/workload/workload.h"

namespace muster {

// The rows of one step over its whole group, and what else follows from which step it is.
struct StepRows {
  std::vector<int64_t> rows;
  // The random numbers of the step's passes are drawn from this.
  Random random{RandomUse::kPass, {}};
  // It decides how images are augmented. A mix has no epochs, so there it counts the steps.
  int64_t epoch = 0;
  // Set only under a balancing ordering.
  LaneStep place{};
  // False for an epoch's short last step.
  bool full = true;
};

// Fills in the rows of a step, counted from 1. Returns false, and leaves them as they are, if the
// step is not to be prepared yet.
using RowSource = std::function<bool(int64_t step, StepRows&)>;

// What one device's engine works with during one generation.
struct DeviceContext {
  const Workload& workload;
  const Backend& backend;
  // The device's index among this worker's devices.
  int index;
  // The device's end of all the devices that sum their gradients, or share their state.
  Collective& collective;
  // Its end of the group that has one whole set of shards, if those are not all the same devices.
  Collective* group = nullptr;
  // The ranks of each such group.
  std::span<const Range> groups;
  // How many devices each worker has in `collective`. It may be empty if that has only one.
  std::span<const int> device_counts;
  // Whether `collective` takes only tensors in the host's memory.
  bool through_host = false;
  TrainingState& state;
  // How many of the group's devices have this same `state`, of which each updates a slice.
  int sharers = 1;
  // Null unless the job is sharded.
  DeviceShards* shards = nullptr;
  RowSource rows;
  BatchCut cut;
  // Whether the model's buffers stay as this device leaves them, for a merge to weigh later.
  // Otherwise every step makes them the group's mean.
  bool keeps_own_buffers = false;
  // Null unless the generation trains with a balancing ordering.
  OrderLink* order_link = nullptr;
  PhaseClock& clock;
  FaultHook fault_hook;
  // Keeps long work between two steps from being taken for a stall.
  std::function<void()> show_activity;

  at::Device device() const { return backend.devices()[index]; }
  Channel channel() const { return {collective, through_host ? at::Device(at::kCPU) : device()}; }
  Collective& own_group() const { return group != nullptr ? *group : collective; }
  // How many partitions may have a state of their own.
  int partitions() const { return Averages(workload.spec) ? workload.spec.data().partitions() : 0; }
  // All devices call it.
  absl::StatusOr<ShardDirectory> FindShards() const {
    return ShardDirectory::Make(channel(), *shards, groups, partitions());
  }
  // Whether it is for this device to write what it shares of `state`.
  bool keeps_state() const { return index % sharers == 0; }
  // The range of the layout that this device updates, unless the job is sharded.
  Range own_slice() const {
    return Share(workload.layout.size(), index % sharers, sharers, kLineFloats);
  }
  // Whether a sum over the group needs no traffic.
  bool all_in_memory() const { return collective.size() == sharers; }
  // Whether gradients travel as bfloat16. Under averaging, it is the differences that do.
  bool compresses() const {
    return !all_in_memory() && !Averages(workload.spec) &&
           workload.spec.compression() == v1::BFLOAT16;
  }
  void Enter(Phase phase, int64_t step) const {
    if (fault_hook && index == 0) fault_hook(phase, step);
  }
};

}  // namespace muster
