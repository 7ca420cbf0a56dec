#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/base/fault_hook.h"
#include "worker/comm/transport.h"
#include "worker/device/backend.h"
#include "worker/workload/topology.h"
#include "worker/workload/workload.h"

namespace muster {

// What a worker of an averaging job works with during one generation.
struct RoundContext {
  const Workload& workload;
  const Backend& backend;
  const stored::v1::Generation& generation;
  const Topology& topology;
  Transport& transport;
  std::stop_token abort;
  const FaultHook& fault_hook;
  // Keeps a long round from being taken for a stall.
  std::function<void()> show_activity;
  // Is told of a partition's step that was skipped. `step` counts from 1, as the job's steps do.
  std::function<void(int partition, int64_t step, std::span<const int64_t> rows)> on_skip;
  // Null unless the generation trains with a balancing ordering.
  OrderLink* order_link;

  int rank() const { return topology.worker(); }
  const stored::v1::Generation::Member& member() const { return topology.member(); }
  Channel channel() const { return {transport, rank(), topology.workers()}; }
  at::Device device() const { return backend.devices().front(); }
  void Enter(Phase phase, int64_t step) const {
    if (fault_hook) fault_hook(phase, step);
  }
};

}  // namespace muster
