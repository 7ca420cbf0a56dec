#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "worker/job/checkpointer.h"
#include "worker/job/strategy.h"

namespace muster {

// Holds one worker's part of a job's training state, through all of the job's generations. Whatever
// fails, that state is at a step boundary, or absent.
class Participant {
 public:
  Participant(const WorkerSetup& setup, Workload& workload, JobFiles& files, int64_t seat);
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  ~Participant() { Disconnect(); }

  bool has_state() const { return has_state_; }
  // Loads the newest checkpoint, or makes the job's initial state.
  absl::Status Restore();
  // For a worker that is about to join a running job. Reads the frozen weights from the job's files
  // if it can, so that no peer need stop to send them.
  void ReadFrozenAhead();
  // Whether it should answer a request for a checkpoint or the weights now, outside any group. Only
  // a holder of the whole state can.
  bool OwesAnswer() const;
  absl::Status Answer() { return checkpointer_.Save(state_->View(), generation_, {}); }
  // Has the contract of Checkpointer::SaveBeforeExit. The participant must have a state.
  bool SaveBeforeExit();

  // Joins the generation's group, and trains until it ends. Returns the result's folder if the job
  // is finished and this worker wrote it; else "".
  // FAILED_PRECONDITION: the job cannot go on. OUT_OF_RANGE: nor is its state worth saving. Any
  // other error: this generation cannot go on.
  absl::StatusOr<std::string> Train(const stored::v1::Generation& generation);

 private:
  std::unique_ptr<TrainingState> NewState(at::Device device,
                                          const TrainingState* frozen_from) const;
  absl::Status Connect(const Topology& topology, GroupPlan plan);
  absl::Status ConnectOwnGroup(const Topology& topology, GroupPlan plan);
  absl::StatusOr<TensorSource> ReadStart(TrainingState& state) const;
  bool IsOfThisJob(const std::optional<uint32_t>& initial_crc32c) const;
  absl::Status BeginShards(const Topology& topology, const std::stop_token& abort);
  absl::Status OpenFrozenWeights();
  void Disconnect();
  absl::Status RunGeneration(const Topology& topology, const std::stop_token& abort,
                             std::string& result);
  absl::Status CatchUp(const Topology& topology, Strategy& strategy);
  void Report() const;

  const WorkerSetup& setup_;
  Workload& workload_;
  JobFiles& files_;
  int64_t seat_;
  // The latest generation that it has taken part in.
  stored::v1::Generation generation_;
  // The state is on the first device. While it is being received, it exists but does not count.
  std::unique_ptr<TrainingState> state_;
  bool has_state_ = false;
  // What ReadFrozenAhead has found, until there is a state.
  std::unique_ptr<TrainingState> frozen_;
  std::optional<uint32_t> frozen_crc32c_;
  // For a sharded job, whose `state_` leaves out what is here.
  std::optional<ShardStore> shards_;
  // A job has one of these two. It is kept after a clean stop, since a peer may still be receiving
  // its last message.
  std::unique_ptr<Group> group_;
  std::unique_ptr<Transport> transport_;
  // Beside `group_`, which has all workers, in a job with groups.
  std::unique_ptr<Group> own_group_;
  std::atomic<int64_t> skipped_steps_ = 0;
  Checkpointer checkpointer_;
};

}  // namespace muster
