#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/status/status.h>

#include "worker/loop/checkpointer.h"
#include "worker/loop/shard_store.h"
#include "worker/loop/step_loop.h"
#include "worker/loop/worker_setup.h"

namespace muster {

// What a worker holds of one job's training state, and what can be done with it. Whatever fails,
// that is at a step boundary, or absent.
class Replica {
 public:
  Replica(const WorkerSetup& setup, const Workload& workload, int64_t seat);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  bool has_state() const { return state_ != nullptr; }
  // Whether it should write one now, outside any group.
  bool OwesCheckpoint(int64_t request) const {
    return has_state() && !shards_ && checkpointer_.Owes(request);
  }

  absl::Status Restore();
  absl::Status Checkpoint() { return checkpointer_.Write(state_->View(), generation_); }
  // Joins the generation's group, and trains until it ends. Errors are those of RunSteps. Returns
  // the result's folder if the job is finished and this worker wrote it; else "".
  absl::StatusOr<std::string> Train(const stored::v1::Generation& generation);

 private:
  using States = std::vector<std::shared_ptr<TrainingState>>;
  using Work = absl::FunctionRef<absl::Status(const DeviceContext&)>;

  GroupPlan PlanGroup() const;
  absl::StatusOr<std::string> RunGroup(const GroupPlan& plan);
  // One for each device: the state itself and copies of it, or with `empty` new ones.
  States SpreadState(bool empty) const;
  absl::Status OnDevices(const States& states, Work work);
  absl::Status CatchUp(const GroupPlan& plan, const States& states);
  absl::Status SaveIfAsked(const DeviceContext& device);
  absl::Status Finish(const Snapshot& snapshot, std::string& folder);
  void Adopt(std::shared_ptr<TrainingState> state);
  void DiscardGroup();

  const WorkerSetup& setup_;
  const Workload& workload_;
  int64_t seat_;
  // The latest that it has taken part in.
  stored::v1::Generation generation_;
  // On the first device.
  std::shared_ptr<TrainingState> state_;
  // For a sharded job, whose `state_` leaves out what is here.
  std::optional<ShardStore> shards_;
  // Kept after a clean stop, since a peer may still be receiving its last message.
  std::unique_ptr<Group> group_;
  Checkpointer checkpointer_;
};

}  // namespace muster
