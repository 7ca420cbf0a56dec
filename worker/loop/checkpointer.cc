#include "worker/loop/checkpointer.h"

#include <algorithm>

#include "common/files.h"
#include "common/job_length.h"
#include "common/output_layout.h"
#include "common/status.h"
#include "common/text.h"
#include "worker/checkpoint/save.h"
#include "worker/optim/learning_rate.h"
#include "worker/state/finite.h"

namespace muster {
namespace {

// The same snapshot, whose weights are checked as they are loaded, which for shards is a gather.
// `finite` gets the first error.
Snapshot CheckedOnLoad(Snapshot snapshot, absl::Status& finite) {
  for (NamedTensor& tensor : snapshot.model) {
    tensor.load = [original = tensor, &finite]() -> absl::StatusOr<at::Tensor> {
      NamedTensor loaded{.names = original.names, .role = original.role};
      MUSTER_ASSIGN_OR_RETURN(loaded.values, original.Load());
      finite.Update(CheckFinite({&loaded, 1}));
      MUSTER_RETURN_IF_ERROR(finite);
      return loaded.values;
    };
  }
  return snapshot;
}

}  // namespace

using protocol::v1::WrittenCheckpoint;

bool Checkpointer::IsDue(const v1::JobSpec& spec, int64_t from, int64_t to) const {
  const int64_t every = spec.checkpoint().every_steps();
  return (every > 0 && PassesMultiple(from, to, every) && !mailbox_.CheckpointsPileUp()) ||
         Owes(mailbox_.checkpoint_request());
}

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
  if (!snapshot.is_here() || !workload_.room_for_state_copy) return Write(snapshot, generation);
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

absl::Status Checkpointer::Finish(const Snapshot& result, const Snapshot& snapshot,
                                  const stored::v1::Generation& generation, std::string& folder) {
  if (fault_hook_) fault_hook_(Phase::kResult, result.counters.step());
  // The model comes first: if the disk has room for only one, it is the one that matters.
  folder = layout::ResultFolder(workload_.job_uid, generation.number());
  absl::Status finite;
  absl::Status saved = SaveResult(workload_, CheckedOnLoad(result, finite),
                                  JoinPath(workload_.spec.output(), folder));
  if (!finite.ok()) {
    return Refused("training diverged: ", finite.message(),
                   "; lower optimizer.learning_rate, or set data.standardize");
  }
  if (saved.ok()) saved = depot_.Deliver(folder);
  if (absl::IsAborted(saved)) return saved;
  if (!saved.ok()) return Refused("cannot save the model: ", saved.message());
  mailbox_.PostActivity();
  return Write(snapshot, generation);
}

absl::Status Checkpointer::Save(const Snapshot& snapshot, WrittenCheckpoint checkpoint) {
  const std::string folder = JoinPath(layout::kCheckpoints, checkpoint.folder());
  const auto write = [&] {
    MUSTER_RETURN_IF_ERROR(SaveCheckpoint(workload_, snapshot,
                                          JoinPath(workload_.spec.output(), folder), fault_hook_,
                                          *checkpoint.mutable_manifest()));
    return depot_.Deliver(folder);
  };
  if (checkpoint.folder() == written_.folder() && depot_.Holds(folder)) {
    // It may be committed already, so writing it again could only harm it.
    *checkpoint.mutable_manifest() = written_.manifest();
  } else if (const absl::Status saved = write(); saved.ok()) {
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
