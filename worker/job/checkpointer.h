#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <optional>

#include "worker/job/worker_setup.h"
#include "worker/state/checkpoint/job_files.h"
#include "worker/state/snapshot.h"
#include "worker/workload/workload.h"

namespace muster {

// Gets one seat's state out of its memory: as checkpoints for the coordinator to commit, as weights
// for a reader, and as the job's result. It writes one at a time, and its caller must be between
// two steps.
class Checkpointer {
 public:
  struct Options {
    // Write a checkpoint even if the coordinator has asked for none.
    bool checkpoint = false;
    // Write from a copy, on another thread, if the snapshot is here and the host has room.
    bool in_background = false;
  };

  Checkpointer(const WorkerSetup& setup, const Workload& workload, JobFiles& job_files,
               int64_t seat)
      : setup_(setup),
        mailbox_(setup.mailbox),
        workload_(workload),
        job_files_(job_files),
        seat_(seat) {}

  // Whether the coordinator waits for a checkpoint or for the weights.
  bool IsAsked() const;
  // Whether a periodic checkpoint should follow the steps after `from`, up to `to`.
  bool IsDue(const v1::JobSpec& spec, int64_t from, int64_t to, double train_seconds);

  // Answers the coordinator's requests, once the previous write has ended. A failure to write is
  // posted. Only one to gather the snapshot is returned, as ABORTED.
  absl::Status Save(const Snapshot& snapshot, const stored::v1::Generation& generation,
                    Options options);
  // Answers only a request for the weights, and fails like Save.
  absl::Status AnswerForWeights(const Snapshot& snapshot);
  // Stages the job's `result`. Sets `folder`, or else reports why the output has refused.
  // OUT_OF_RANGE: the weights are not finite.
  absl::Status StageResult(const Snapshot& result, const stored::v1::Generation& generation,
                           std::string& folder);

  // With these three, the job's first trainer has all trainers write a checkpoint; see PieceSaver.
  // Returns the checkpoint that they are to write, which has no folder if none is needed.
  protocol::v1::WrittenCheckpoint BeginPieces(const stored::v1::Counters& counters,
                                              const stored::v1::Generation& generation,
                                              bool even_if_unasked);
  // All trainers have ended their writes. `checkpoint` has their files, or an error.
  void EndPieces(protocol::v1::WrittenCheckpoint checkpoint, bool in_background);
  // If a checkpoint was begun and not ended, what called for it calls for one again.
  void AbandonPieces();

  // Until it has written a checkpoint, it reuses no frozen files.
  void WriteFrozenFilesAgain() { reuses_frozen_files_ = false; }

  // The group has stopped after this step, and its first worker has been told to save it.
  void OnSavedByGroup(int64_t step) { step_saved_by_group_ = step; }
  // Saves for a worker that leaves without the coordinator. `snapshot` is null if it has only a
  // part of the state. Returns whether the state at `step` is safe without this process.
  bool SaveBeforeExit(int64_t step, const Snapshot* snapshot,
                      const stored::v1::Generation& generation);

 private:
  // What decides when the next checkpoint is needed.
  struct Schedule {
    int64_t answered_request = 0;
    // The job's `train_seconds` at the latest checkpoint.
    std::optional<double> saved_seconds;
  };

  void AwaitBackground();
  protocol::v1::WrittenCheckpoint Describe(const stored::v1::Counters& counters,
                                           const stored::v1::Generation& generation) const;
  void OnBegun(const protocol::v1::WrittenCheckpoint& checkpoint);
  absl::Status SendWeights(const Snapshot& snapshot, int64_t request) const;
  absl::Status Write(const Snapshot& snapshot, protocol::v1::WrittenCheckpoint checkpoint);
  // If this seat has already saved the step, offers that checkpoint again and returns true.
  bool OfferAgain(const protocol::v1::WrittenCheckpoint& checkpoint);
  // Lists in its manifest the frozen files that an earlier checkpoint has written, if there are
  // any.
  void ReuseFrozenFiles(protocol::v1::WrittenCheckpoint& checkpoint) const;
  // Hands a checkpoint to the coordinator if its files are `written`, and else removes them.
  absl::Status HandOver(protocol::v1::WrittenCheckpoint checkpoint, absl::Status written);
  absl::Status Deliver(const protocol::v1::WrittenCheckpoint& checkpoint);
  void Post(protocol::v1::WrittenCheckpoint checkpoint);
  bool HasCheckpointOf(int64_t step) const;
  std::string PathOf(const std::string& checkpoint_folder) const;

  const WorkerSetup& setup_;
  Mailbox& mailbox_;
  const Workload& workload_;
  JobFiles& job_files_;
  int64_t seat_;
  Schedule schedule_;
  // Set between BeginPieces and EndPieces.
  std::optional<Schedule> schedule_before_pieces_;
  int64_t weights_answered_ = 0;
  int64_t step_saved_by_group_ = 0;
  std::atomic<bool> reuses_frozen_files_ = true;
  // The latest whole checkpoint. It belongs to the background write while there is one.
  protocol::v1::WrittenCheckpoint written_;
  // Last, so that its destructor waits while the rest still exists.
  std::future<void> background_;
};

}  // namespace muster
