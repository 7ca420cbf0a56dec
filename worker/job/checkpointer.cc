#include "worker/job/checkpointer.h"

#include <algorithm>
#include <cmath>

#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/formats/frozen_files.h"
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
  return mailbox_.checkpoint_request() > schedule_.answered_request ||
         mailbox_.weights_request() > weights_answered_;
}

bool Checkpointer::IsDue(const v1::JobSpec& spec, int64_t from, int64_t to, double train_seconds) {
  if (const double interval = spec.checkpoint().every_seconds(); interval > 0) {
    // A worker that takes over as the writer must not start the interval again.
    std::optional<double>& saved = schedule_.saved_seconds;
    if (!saved) saved = std::floor(train_seconds / interval) * interval;
    if (train_seconds >= *saved + interval) return true;
  }
  const int64_t every = spec.checkpoint().every_steps();
  return every > 0 && PassesMultiple(from, to, every) && !mailbox_.CheckpointsPileUp();
}

void Checkpointer::AwaitBackground() {
  if (background_.valid()) background_.get();
}

std::string Checkpointer::PathOf(const std::string& checkpoint_folder) const {
  return CheckpointPath(workload_, checkpoint_folder);
}

bool Checkpointer::HasCheckpointOf(int64_t step) const {
  std::string start = layout::CheckpointFolder(step, workload_.job_uid, /*seat=*/0);
  start.pop_back();
  const auto names = ListFolder(JoinPath(workload_.spec.output(), layout::kCheckpoints));
  return names.ok() && std::ranges::any_of(*names, [&](const std::string& name) {
           return name.starts_with(start);
         });
}

WrittenCheckpoint Checkpointer::Describe(const stored::v1::Counters& counters,
                                         const stored::v1::Generation& generation) const {
  const int64_t step = counters.step();
  WrittenCheckpoint checkpoint;
  checkpoint.set_folder(layout::CheckpointFolder(step, workload_.job_uid, seat_));
  checkpoint.set_request(mailbox_.checkpoint_request());
  stored::v1::Manifest& manifest = *checkpoint.mutable_manifest();
  manifest.set_job_uid(workload_.job_uid);
  manifest.set_generation(generation.number());
  manifest.set_learning_rate(BaseRate(generation, step));
  *manifest.mutable_counters() = counters;
  *manifest.mutable_identity() = workload_.identity;
  return checkpoint;
}

absl::Status Checkpointer::Save(const Snapshot& snapshot, const stored::v1::Generation& generation,
                                Options options) {
  AwaitBackground();
  const WrittenCheckpoint checkpoint = Describe(snapshot.counters, generation);
  const bool writes = options.checkpoint || checkpoint.request() > schedule_.answered_request;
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
  if (writes) OnBegun(checkpoint);
  return absl::OkStatus();
}

void Checkpointer::OnBegun(const WrittenCheckpoint& checkpoint) {
  schedule_ = {std::max(schedule_.answered_request, checkpoint.request()),
               checkpoint.manifest().counters().train_seconds()};
}

absl::Status Checkpointer::AnswerForWeights(const Snapshot& snapshot) {
  const int64_t request = mailbox_.weights_request();
  if (request <= weights_answered_) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(SendWeights(snapshot, request));
  weights_answered_ = request;
  return absl::OkStatus();
}

WrittenCheckpoint Checkpointer::BeginPieces(const stored::v1::Counters& counters,
                                            const stored::v1::Generation& generation,
                                            bool even_if_unasked) {
  AwaitBackground();
  WrittenCheckpoint checkpoint = Describe(counters, generation);
  if (!even_if_unasked && checkpoint.request() <= schedule_.answered_request) return {};
  const Schedule before = schedule_;
  OnBegun(checkpoint);
  if (OfferAgain(checkpoint)) return {};
  schedule_before_pieces_ = before;
  ReuseFrozenFiles(checkpoint);
  checkpoint.set_folder(
      layout::CheckpointFolder(counters.step(), workload_.job_uid, seat_, generation.number()));
  return checkpoint;
}

void Checkpointer::EndPieces(WrittenCheckpoint checkpoint, bool in_background) {
  schedule_before_pieces_.reset();
  background_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint)] {
    const std::string& error = checkpoint.error();
    HandOver(checkpoint, error.empty() ? absl::OkStatus() : Refused(error)).IgnoreError();
  });
  if (!in_background) AwaitBackground();
}

void Checkpointer::AbandonPieces() {
  schedule_ = std::exchange(schedule_before_pieces_, std::nullopt).value_or(schedule_);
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

absl::Status Checkpointer::StageResult(const Snapshot& result,
                                       const stored::v1::Generation& generation,
                                       std::string& folder) {
  if (setup_.fault_hook) setup_.fault_hook(Phase::kResult, result.counters.step());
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
  return absl::OkStatus();
}

absl::Status Checkpointer::Write(const Snapshot& snapshot, WrittenCheckpoint checkpoint) {
  if (OfferAgain(checkpoint)) return absl::OkStatus();
  ReuseFrozenFiles(checkpoint);
  const absl::Status written = SaveCheckpoint(workload_, snapshot, checkpoint.folder(),
                                              setup_.fault_hook, *checkpoint.mutable_manifest());
  return HandOver(std::move(checkpoint), written);
}

// It may be committed already, so writing it again could only harm it.
bool Checkpointer::OfferAgain(const WrittenCheckpoint& checkpoint) {
  if (written_.folder().empty() ||
      written_.manifest().counters().step() != checkpoint.manifest().counters().step() ||
      !job_files_.Holds(JoinPath(layout::kCheckpoints, written_.folder()))) {
    return false;
  }
  WrittenCheckpoint again = written_;
  again.set_request(checkpoint.request());
  Post(std::move(again));
  return true;
}

void Checkpointer::ReuseFrozenFiles(WrittenCheckpoint& checkpoint) const {
  if (!StoresFrozenApart(workload_) || !reuses_frozen_files_) return;
  const stored::v1::Manifest& latest = written_.manifest();
  ManifestFiles files;
  if (!FilesGoThroughCoordinator(workload_.spec)) {
    files = FindFrozenFiles(JoinPath(workload_.spec.output(), layout::kCheckpoints),
                            workload_.job_uid, latest);
  } else if (checkpoint.request() == 0 || mailbox_.checkpoint_step() == latest.counters().step()) {
    // This worker cannot see whether they are still there. If not, the commit fails, and the
    // coordinator asks for another checkpoint.
    files = FrozenFilesOf(latest);
  }
  checkpoint.mutable_manifest()->mutable_files()->Assign(files.begin(), files.end());
}

absl::Status Checkpointer::Deliver(const WrittenCheckpoint& checkpoint) {
  if (FilesGoThroughCoordinator(workload_.spec)) {
    if (const std::string frozen = layout::FrozenFolder(checkpoint.folder());
        IsFolder(PathOf(frozen))) {
      MUSTER_RETURN_IF_ERROR(job_files_.Deliver(JoinPath(layout::kCheckpoints, frozen)));
    }
    return job_files_.Deliver(JoinPath(layout::kCheckpoints, checkpoint.folder()));
  }
  // With this, the checkpoint counts even if the note about it never arrives.
  stored::v1::Unconfirmed unconfirmed;
  const int64_t step = checkpoint.manifest().counters().step();
  unconfirmed.set_backlog(mailbox_.Backlog(step).SerializeAsString());
  *unconfirmed.mutable_manifest() = checkpoint.manifest();
  return WriteUnconfirmed(PathOf(checkpoint.folder()), std::move(unconfirmed));
}

absl::Status Checkpointer::HandOver(WrittenCheckpoint checkpoint, absl::Status written) {
  if (written.ok()) written = Deliver(checkpoint);
  if (written.ok()) {
    written_ = checkpoint;
    reuses_frozen_files_ = true;
  } else {
    // On a full disk, its files would keep it full.
    RemoveCheckpointFiles(workload_, checkpoint.folder());
    if (absl::IsAborted(written)) return written;
    checkpoint.set_error(Printable(written.message()));
    // A drain must go on for as long as it tries.
    mailbox_.PostActivity();
  }
  Post(std::move(checkpoint));
  return absl::OkStatus();
}

void Checkpointer::Post(WrittenCheckpoint checkpoint) {
  protocol::v1::Note note;
  *note.mutable_checkpoint() = std::move(checkpoint);
  mailbox_.PostNote(std::move(note));
  for (const std::string& old : mailbox_.WithdrawOldCheckpoints()) {
    if (old != written_.folder() && IsUnconfirmed(PathOf(old))) Remove(PathOf(old)).IgnoreError();
  }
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
  // None of these files is needed to go on from the checkpoint.
  if (!written_.folder().empty() && IsUnconfirmed(PathOf(written_.folder()))) {
    LinkFrozenFiles(PathOf(written_.folder()), written_.manifest());
    WriteManifest(PathOf(written_.folder()), written_.manifest()).IgnoreError();
  }
  const std::string work = JoinPath(workload_.spec.output(), layout::WorkFolder(workload_.job_uid));
  if (IsFolder(work)) WriteFile(JoinPath(work, layout::ExitMark(seat_)), "").IgnoreError();
  return true;
}

}  // namespace muster
