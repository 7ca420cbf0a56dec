#include "worker/loop/checkpointer.h"

#include <algorithm>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "common/text.h"
#include "worker/checkpoint/save.h"
#include "worker/optim/learning_rate.h"

namespace muster {

using protocol::v1::WrittenCheckpoint;

WrittenCheckpoint Checkpointer::Prepare(const Snapshot& snapshot,
                                        const stored::v1::Generation& generation) {
  if (background_.valid()) background_.get();
  const int64_t step = snapshot.counters.step();
  WrittenCheckpoint checkpoint;
  checkpoint.set_folder(layout::CheckpointFolder(step, workload_.job_uid, seat_));
  checkpoint.set_request(mailbox_.checkpoint_request());
  stored::v1::Manifest& manifest = *checkpoint.mutable_manifest();
  manifest.set_job_uid(workload_.job_uid);
  manifest.set_generation(generation.number());
  manifest.set_learning_rate(BaseRate(generation, step));
  *manifest.mutable_counters() = snapshot.counters;
  *manifest.mutable_identity() = workload_.identity;
  return checkpoint;
}

absl::Status Checkpointer::Start(const Snapshot& snapshot,
                                 const stored::v1::Generation& generation) {
  if (!snapshot.is_here()) return Write(snapshot, generation);
  WrittenCheckpoint checkpoint = Prepare(snapshot, generation);
  answered_ = std::max(answered_, checkpoint.request());
  background_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint),
                                                copy = snapshot.CopyToCpu()]() mutable {
    // Moved, so that the memory is free as soon as the write ends.
    Save(Snapshot(std::move(copy)), std::move(checkpoint)).IgnoreError();
  });
  return absl::OkStatus();
}

absl::Status Checkpointer::Write(const Snapshot& snapshot,
                                 const stored::v1::Generation& generation) {
  const WrittenCheckpoint checkpoint = Prepare(snapshot, generation);
  MUSTER_RETURN_IF_ERROR(Save(snapshot, checkpoint));
  answered_ = std::max(answered_, checkpoint.request());
  return absl::OkStatus();
}

absl::Status Checkpointer::Save(const Snapshot& snapshot, WrittenCheckpoint checkpoint) {
  const std::string folder =
      JoinPath(JoinPath(workload_.spec.output(), layout::kCheckpoints), checkpoint.folder());
  if (checkpoint.folder() == written_.folder() && Exists(folder)) {
    // It may be committed already, so writing it again could only harm it.
    *checkpoint.mutable_manifest() = written_.manifest();
  } else if (const absl::Status saved = SaveCheckpoint(workload_, snapshot, folder, fault_hook_,
                                                       *checkpoint.mutable_manifest());
             saved.ok()) {
    written_ = checkpoint;
  } else if (absl::IsAborted(saved)) {
    return saved;
  } else {
    checkpoint.set_error(Printable(saved.message()));
  }
  protocol::v1::Note note;
  *note.mutable_checkpoint() = std::move(checkpoint);
  mailbox_.PostNote(std::move(note));
  return absl::OkStatus();
}

}  // namespace muster
