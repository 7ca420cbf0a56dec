#pragma once

#include <cstdint>
#include <memory>

#include <absl/status/status.h>

#include "worker/loop/checkpointer.h"
#include "worker/loop/step_loop.h"
#include "worker/loop/worker_setup.h"

namespace muster {

// A worker's copy of one job's training state, and what can be done with it. Whatever fails, the
// state is whole and at a step boundary, or absent.
class Replica {
 public:
  Replica(const WorkerSetup& setup, const Workload& workload, int64_t seat);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  bool has_state() const { return state_ != nullptr; }
  bool OwesCheckpoint(int64_t request) const { return has_state() && checkpointer_.Owes(request); }

  absl::Status Restore();
  void Checkpoint() { checkpointer_.Write(*state_, generation_); }
  // Joins the generation's group, and trains until it ends. Errors are those of RunSteps. Returns
  // the result's folder if the job is finished and this worker wrote it; else "".
  absl::StatusOr<std::string> Train(const stored::v1::Generation& generation);

 private:
  GroupPlan PlanGroup() const;
  absl::Status RunDevices(const GroupPlan& plan);
  absl::StatusOr<std::string> Finish();
  void Adopt(std::shared_ptr<TrainingState> state);
  void DiscardGroup();

  const WorkerSetup& setup_;
  const Workload& workload_;
  int64_t seat_;
  // The latest that it has taken part in.
  stored::v1::Generation generation_;
  // On the first device.
  std::shared_ptr<TrainingState> state_;
  // Kept after a clean stop, since a peer may still be receiving its last message.
  std::unique_ptr<Group> group_;
  Checkpointer checkpointer_;
};

}  // namespace muster
