#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/status/status.h>

#include "worker/job/checkpointer.h"
#include "worker/job/participant.h"
#include "worker/job/shard_store.h"
#include "worker/job/step_loop.h"
#include "worker/job/worker_setup.h"

namespace muster {

// For the synchronous strategies.
class Replica final : public Participant {
 public:
  Replica(const WorkerSetup& setup, const Workload& workload, JobFiles& job_files, int64_t seat);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override { DiscardInBackground(group_); }

  bool has_state() const override { return state_ != nullptr; }
  absl::Status Restore() override;
  bool OwesAnswer() const override { return has_state() && !shards_ && checkpointer_.IsAsked(); }
  absl::Status Answer() override { return checkpointer_.Save(state_->View(), generation_, {}); }
  bool SaveBeforeExit() override;
  absl::StatusOr<std::string> Train(const stored::v1::Generation& generation) override;

 private:
  using States = std::vector<std::shared_ptr<TrainingState>>;
  using Work = absl::FunctionRef<absl::Status(const DeviceContext&)>;

  absl::StatusOr<std::string> RunGroup(const GroupPlan& plan);
  // One for each device: the state itself and copies of it, or new ones if there is none yet.
  States SpreadState() const;
  absl::Status OnDevices(const States& states, Work work);
  absl::Status CatchUp(const GroupPlan& plan, const States& states);
  absl::Status ReceiveState(const GroupPlan& plan, const States& states);
  absl::Status SaveIfAsked(const DeviceContext& device);
  void ChooseCut(int devices);
  void Adopt(std::shared_ptr<TrainingState> state);

  const WorkerSetup& setup_;
  const Workload& workload_;
  JobFiles& job_files_;
  int64_t seat_;
  // The latest that it has taken part in.
  stored::v1::Generation generation_;
  BatchCut cut_;
  // On the first device.
  std::shared_ptr<TrainingState> state_;
  // For a sharded job, whose `state_` leaves out what is here.
  std::optional<ShardStore> shards_;
  // Kept after a clean stop, since a peer may still be receiving its last message.
  std::unique_ptr<Group> group_;
  std::unique_ptr<OrderLink> order_link_;
  Checkpointer checkpointer_;
};

}  // namespace muster
