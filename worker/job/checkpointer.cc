#include "worker/job/checkpointer.h"

#include <algorithm>
#include <cmath>

#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/formats/manifest.h"
#include "common/spec/job_length.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "worker/job/save.h"
#include "worker/optim/learning_rate.h"
#include "worker/state/checkpoint/tensor_files.h"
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

bool IsUnconfirmed(const std::string& folder) {
  return CommitStateOf(folder).value_or(CommitState::kUnfinished) == CommitState::kUnconfirmed;
}

}  // namespace

using protocol::v1::WrittenCheckpoint;

bool Checkpointer::IsAsked() const {
  return mailbox_.checkpoint_request() > checkpoint_answered_ ||
         mailbox_.weights_request() > weights_answered_;
}

bool Checkpointer::IsDue(const v1::JobSpec& spec, int64_t from, int64_t to, double train_seconds) {
  if (const double interval = spec.checkpoint().every_seconds(); interval > 0) {
    // A worker that takes over as the writer must not start the interval again.
    if (!saved_seconds_) saved_seconds_ = std::floor(train_seconds / interval) * interval;
    if (train_seconds >= *saved_seconds_ + interval) return true;
  }
  const int64_t every = spec.checkpoint().every_steps();
  return every > 0 && PassesMultiple(from, to, every) && !mailbox_.CheckpointsPileUp();
}

void Checkpointer::AwaitBackground() {
  if (background_.valid()) background_.get();
}

std::string Checkpointer::PathOf(const std::string& checkpoint_folder) const {
  return JoinPath(JoinPath(workload_.spec.output(), layout::kCheckpoints), checkpoint_folder);
}

bool Checkpointer::HasCheckpointOf(int64_t step) const {
  std::string start = layout::CheckpointFolder(step, workload_.job_uid, /*seat=*/0);
  start.pop_back();
  const auto names = ListFolder(JoinPath(workload_.spec.output(), layout::kCheckpoints));
  return names.ok() && std::ranges::any_of(*names, [&](const std::string& name) {
           return name.starts_with(start);
         });
}

WrittenCheckpoint Checkpointer::Describe(const Snapshot& snapshot,
                                         const stored::v1::Generation& generation) const {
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

absl::Status Checkpointer::Save(const Snapshot& snapshot, const stored::v1::Generation& generation,
                                Options options) {
  AwaitBackground();
  const WrittenCheckpoint checkpoint = Describe(snapshot, generation);
  const bool writes = options.checkpoint || checkpoint.request() > checkpoint_answered_;
  const int64_t weights_request = mailbox_.weights_request();
  const bool sends = weights_request > weights_answered_;
  if (!writes && !sends) return absl::OkStatus();
  const auto save = [=, this](const Snapshot& source) -> absl::Status {
    if (sends) MUSTER_RETURN_IF_ERROR(SendWeights(source, weights_request));
    return writes ? Write(source, checkpoint) : absl::OkStatus();
  };
  if (options.in_background && snapshot.is_here() && workload_.room_for_state_copy) {
    const Snapshot needed = writes ? snapshot : Snapshot{snapshot.counters, snapshot.model};
    background_ = std::async(std::launch::async, [save, copy = needed.CopyToCpu()]() mutable {
      // Moved, so that the memory is free as soon as the write ends.
      save(Snapshot(std::move(copy))).IgnoreError();
    });
  } else {
    MUSTER_RETURN_IF_ERROR(save(snapshot));
  }
  weights_answered_ = std::max(weights_answered_, weights_request);
  checkpoint_answered_ = std::max(checkpoint_answered_, checkpoint.request());
  if (writes) saved_seconds_ = snapshot.counters.train_seconds();
  return absl::OkStatus();
}

absl::Status Checkpointer::SendWeights(const Snapshot& snapshot, int64_t request) const {
  protocol::v1::SendWeightsRequest first;
  first.mutable_seat()->set_job_uid(workload_.job_uid);
  first.mutable_seat()->set_seat(seat_);
  first.set_request(request);
  first.set_step(snapshot.counters.step());
  first.set_size_bytes(EncodedBytes(snapshot.model));
  absl::Status encoded;
  const absl::Status sent = setup_.send_weights(first, [&](Append append) {
    return encoded = EncodeTensors(snapshot.model, {}, [&](std::string_view bytes) {
             mailbox_.PostActivity();
             return append(bytes);
           });
  });
  if (absl::IsAborted(encoded)) return encoded;
  if (!sent.ok()) ABSL_LOG(INFO) << "the weights were not sent: " << sent.message();
  mailbox_.Announce([&](protocol::v1::Report& report) { report.set_weights_answered(request); });
  return absl::OkStatus();
}

absl::Status Checkpointer::Finish(const Snapshot& result, const Snapshot& snapshot,
                                  const stored::v1::Generation& generation, std::string& folder) {
  if (setup_.fault_hook) setup_.fault_hook(Phase::kResult, result.counters.step());
  // The model comes first: if the disk has room for only one, it is the one that matters.
  const std::string staged = layout::ResultFolder(workload_.job_uid, generation.number());
  const std::string path = JoinPath(workload_.spec.output(), staged);
  absl::Status finite;
  absl::Status saved = SaveResult(workload_, CheckedOnLoad(result, finite), path);
  if (saved.ok()) saved = job_files_.Deliver(staged);
  // On a full disk, the pieces would keep it full.
  if (!saved.ok()) Remove(path).IgnoreError();
  if (!finite.ok()) {
    return absl::OutOfRangeError(
        absl::StrCat("training diverged: ", finite.message(),
                     "; lower optimizer.learning_rate, or set data.standardize"));
  }
  if (absl::IsAborted(saved)) return saved;
  if (!saved.ok()) {
    mailbox_.Announce(
        [&](protocol::v1::Report& report) { report.set_output_error(Printable(saved.message())); });
    return absl::OkStatus();
  }
  folder = staged;
  return Save(snapshot, generation, {.checkpoint = true});
}

absl::Status Checkpointer::WriteFiles(const Snapshot& snapshot, WrittenCheckpoint& checkpoint) {
  const std::string path = PathOf(checkpoint.folder());
  MUSTER_RETURN_IF_ERROR(
      SaveCheckpoint(workload_, snapshot, path, setup_.fault_hook, *checkpoint.mutable_manifest()));
  if (FilesGoThroughCoordinator(workload_.spec)) {
    return job_files_.Deliver(JoinPath(layout::kCheckpoints, checkpoint.folder()));
  }
  // With this, the checkpoint counts even if the note about it never arrives.
  stored::v1::Unconfirmed unconfirmed;
  unconfirmed.set_backlog(mailbox_.Backlog(snapshot.counters.step()).SerializeAsString());
  *unconfirmed.mutable_manifest() = checkpoint.manifest();
  const absl::Status status = WriteUnconfirmed(path, std::move(unconfirmed));
  if (!status.ok()) Remove(path).IgnoreError();
  return status;
}

absl::Status Checkpointer::Write(const Snapshot& snapshot, WrittenCheckpoint checkpoint) {
  if (checkpoint.folder() == written_.folder() &&
      job_files_.Holds(JoinPath(layout::kCheckpoints, checkpoint.folder()))) {
    // It may be committed already, so writing it again could only harm it.
    *checkpoint.mutable_manifest() = written_.manifest();
  } else if (const absl::Status saved = WriteFiles(snapshot, checkpoint); saved.ok()) {
    written_ = checkpoint;
  } else if (absl::IsAborted(saved)) {
    return saved;
  } else {
    checkpoint.set_error(Printable(saved.message()));
    // A drain must go on for as long as it tries.
    mailbox_.PostActivity();
  }
  protocol::v1::Note note;
  *note.mutable_checkpoint() = std::move(checkpoint);
  mailbox_.PostNote(std::move(note));
  for (const std::string& old : mailbox_.WithdrawOldCheckpoints()) {
    if (old != written_.folder() && IsUnconfirmed(PathOf(old))) Remove(PathOf(old)).IgnoreError();
  }
  return absl::OkStatus();
}

bool Checkpointer::SaveBeforeExit(int64_t step, const Snapshot* snapshot,
                                  const stored::v1::Generation& generation) {
  // Such a worker has no way to the output but the coordinator.
  if (FilesGoThroughCoordinator(workload_.spec)) return true;
  AwaitBackground();
  const bool is_first = generation.members_size() > 0 && generation.members(0).seat() == seat_;
  const auto is_safe = [&] {
    if (generation.number() == 0 || (step == step_saved_by_group_ && !is_first)) return true;
    const bool saved =
        step == mailbox_.checkpoint_step() || step == written_.manifest().counters().step();
    return saved && (step == 0 || HasCheckpointOf(step));
  };
  if (!is_safe() && snapshot != nullptr) {
    Save(*snapshot, generation, {.checkpoint = true}).IgnoreError();
  }
  if (!is_safe()) return false;
  // Neither file is needed to go on from the checkpoint.
  if (!written_.folder().empty() && IsUnconfirmed(PathOf(written_.folder()))) {
    WriteManifest(PathOf(written_.folder()), written_.manifest()).IgnoreError();
  }
  const std::string work = JoinPath(workload_.spec.output(), layout::WorkFolder(workload_.job_uid));
  if (IsFolder(work)) WriteFile(JoinPath(work, layout::ExitMark(seat_)), "").IgnoreError();
  return true;
}

}  // namespace muster
