#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "muster/stored/v1/job_record.pb.h"
#include "worker/averaging/partition_group.h"
#include "worker/base/fault_hook.h"
#include "worker/comm/transport.h"
#include "worker/device/backend.h"
#include "worker/workload/topology.h"
#include "worker/workload/workload.h"

namespace muster {

// What runs the rounds of an averaging job works with during one generation: a worker or, in a job
// with groups, one device.
struct RoundContext {
  const Workload& workload;
  const Backend& backend;
  const stored::v1::Generation& generation;
  const Topology& topology;
  // One of these two is null.
  Transport* transport;
  PartitionGroup* group;
  std::stop_token abort;
  const FaultHook& fault_hook;
  // Keeps a long round from being taken for a stall.
  std::function<void()> show_activity;
  // Is told of a partition's step that was skipped. `step` counts from 1, as the job's steps do.
  std::function<void(int partition, int64_t step, std::span<const int64_t> rows)> on_skip;
  // Null unless the generation trains with a balancing ordering.
  OrderLink* order_link;
  // Returns the end of a message that names these rows.
  std::function<std::string(std::span<const int64_t> rows)> name_rows;

  int rank() const {
    return group != nullptr ? group->device().collective.rank() : topology.worker();
  }
  int size() const {
    return group != nullptr ? group->device().collective.size() : topology.workers();
  }
  // Whether what it knows of its partitions goes into the sums.
  bool reports() const { return group == nullptr || group->leads(); }
  absl::Status Sum(std::span<double> values) const {
    return group != nullptr ? group->Sum(values) : transport->Sum(values);
  }
  int64_t bytes_sent() const {
    return group != nullptr ? group->bytes_sent() : transport->bytes_sent();
  }
  // Where its vectors have a range of the flat layout.
  Range Locate(Range flat) const { return group != nullptr ? group->Locate(flat) : flat; }
  const stored::v1::Generation::Member& member() const { return topology.member(); }
  Channel channel() const { return {*transport, rank(), size()}; }
  int first_device() const { return group != nullptr ? group->device().index : 0; }
  void Enter(Phase phase, int64_t step) const {
    if (fault_hook && first_device() == 0) fault_hook(phase, step);
  }
};

}  // namespace muster
