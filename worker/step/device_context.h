#pragma once

#include <cstdint>
#include <functional>

#include "worker/base/fault_hook.h"
#include "worker/base/phase_clock.h"
#include "worker/comm/collective.h"
#include "worker/device/backend.h"
#include "worker/model/batch_cut.h"
#include "worker/state/shard.h"
#include "worker/state/training_state.h"
#include "worker/workload/workload.h"

namespace muster {

// What one device's thread works with during one generation.
struct DeviceContext {
  const Workload& workload;
  const Backend& backend;
  // Among this worker's devices.
  int index;
  Collective& collective;
  // Shared with the worker's other devices, if they share memory.
  TrainingState& state;
  // Null unless the job is sharded.
  DeviceShards* shards;
  const FaultHook& fault_hook;
  // Keeps long work between two steps from being taken for a stall.
  const std::function<void()>& show_activity;
  // Null unless the generation trains with a balancing ordering.
  OrderLink* order_link;
  PhaseClock& clock;
  BatchCut cut;

  at::Device device() const { return backend.devices()[index]; }
  // Whether it is for this device to write what it shares of `state`.
  bool keeps_state() const { return index == 0 || !backend.shares_memory(); }
  // Whether a sum over all devices needs no traffic.
  bool all_in_memory() const {
    return collective.size() == (backend.shares_memory() ? std::ssize(backend.devices()) : 1);
  }
  // Whether gradients travel as bfloat16.
  bool compresses() const {
    return !all_in_memory() && workload.spec.compression() == v1::BFLOAT16;
  }
  void Enter(Phase phase, int64_t step) const {
    if (fault_hook && index == 0) fault_hook(phase, step);
  }
};

}  // namespace muster
