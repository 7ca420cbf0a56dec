#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include <absl/functional/function_ref.h>

#include "muster/protocol/v1/session.pb.h"
#include "worker/job/restore.h"
#include "worker/step/device_context.h"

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

  // Holds the whole state as one shard, of which no more than a layer is ever in memory.
  void StartFrom(TensorSource source);
  // Forgets all but this cut, whose shards are where `placement` says.
  void Begin(int64_t cut, const Placement& placement);
  // Moves the state to where `placement` has it, as a new cut, unless it is there.
  absl::Status Reshard(int64_t cut, const Placement& placement, OnDevices on_devices);

  // Returns the device's shards of the cut that is in use.
  DeviceShards& on(int device) { return cuts_.at(current_).devices[device]; }

 private:
  // The shards of one cut. A Cut must not move, since its devices point to its layout.
  struct Cut {
    Cut(const FlatLayout* flat, const Placement& placement, size_t device_count)
        : layout(flat, static_cast<int>(placement.size())),
          devices(device_count, {&layout, placement, {}}) {}
    Cut(const Cut&) = delete;
    Cut& operator=(const Cut&) = delete;

    ShardLayout layout;
    std::vector<DeviceShards> devices;
  };

  Cut& Add(int64_t cut, const Placement& placement);
  void KeepOnly(int64_t cut);
  void Report() const;

  const FlatLayout* layout_;
  const Backend* backend_;
  std::function<void(Holdings)> report_;
  std::map<int64_t, Cut> cuts_;
  int64_t current_ = 0;
  // What cut 0 is in, if this worker has loaded it from a checkpoint.
  std::optional<FoundCheckpoint> checkpoint_;
};

}  // namespace muster
