#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include <absl/functional/function_ref.h>

#include "worker/job/restore.h"
#include "worker/step/device_context.h"
#include "worker/workload/topology.h"

namespace muster {

// A worker's shards of a job's state. A cut is one way of sharding it, named by the generation that
// made it. The worker keeps an old cut until a new one is whole on every worker, so a failure at
// any moment leaves one of them.
class ShardStore {
 public:
  // Runs the work on all devices of the worker at once.
  using OnDevices =
      absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status(const DeviceContext&)>)>;
  using Holdings = google::protobuf::RepeatedPtrField<stored::v1::Holding>;

  // `report` hears of every change.
  ShardStore(const FlatLayout* layout, const Backend* backend, std::function<void(Holdings)> report)
      : layout_(layout), backend_(backend), report_(std::move(report)) {}

  // Holds the whole state as one shard, of which no more than a layer is ever in memory. The slots
  // of `partitions` show only which ones the source has.
  void StartFrom(TensorSource source, PartitionStates partitions);
  // Forgets all but this cut, whose shards are where `placement` says.
  void Begin(int64_t cut, const Placement& placement);
  // Lets the first device stand in for frozen weights that have been lost with their shards.
  void ReadFrozenFrom(TensorSource source);
  // Moves the state to where the topology wants it, as a new cut, unless it is there.
  absl::Status Reshard(int64_t cut, const Topology& topology, OnDevices on_devices);
  // Returns the device's shards of the cut that is in use.
  DeviceShards& on(int device) { return cuts_.at(current_)[device]; }
  // The partitions of which it has shards, in any cut.
  std::set<int> partitions() const;

 private:
  std::vector<DeviceShards>& Add(int64_t cut, int shards);
  void KeepOnly(int64_t cut);
  void Report() const;

  const FlatLayout* layout_;
  const Backend* backend_;
  std::function<void(Holdings)> report_;
  std::map<int64_t, std::vector<DeviceShards>> cuts_;
  int64_t current_ = 0;
  // What cut 0 is in, if this worker has loaded it from a checkpoint.
  std::optional<FoundCheckpoint> checkpoint_;
};

}  // namespace muster
