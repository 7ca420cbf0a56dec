#include "worker/job/piece_saver.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <future>

#include <ATen/ops/from_blob.h>
#include <absl/cleanup/cleanup.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/formats/frozen_files.h"
#include "common/machine/limits.h"
#include "common/spec/output_layout.h"
#include "worker/base/catch_errors.h"
#include "worker/job/save.h"
#include "worker/state/checkpoint/bounded_copy.h"
#include "worker/state/checkpoint/tensor_files.h"

namespace muster {

// A trainer writes at most one file of each kind, in this order. The first are numbered as the
// parts of a snapshot. The last is the one that training never waits for.
enum FileKind : uint8_t { kModelFile, kOptimizerFile, kRoundsFile, kFrozenFile, kFileKinds };

// What a trainer tells the first one about its write. It travels as bytes.
struct WriteProgress {
  enum State : int64_t { kWriting, kDone, kFailed };  // NOLINT(performance-enum-size)

  State state = kWriting;
  // 0 for a file that it has not written.
  std::array<int64_t, kFileKinds> sizes{};
  std::array<int64_t, kFileKinds> checksums{};
};

namespace {

// A state this small holds training up for hardly longer than agreeing on it does. Written at once,
// it counts at once.
constexpr int64_t kLeastBytesForBackground = 1 << 20;

// What the first trainer concludes from the progress of all.
struct WriteVerdict {
  bool all_ended = false;
  int first_failed = -1;
};

// Returns the progress of all on the first trainer, and garbage on the others.
absl::StatusOr<std::vector<WriteProgress>> GatherProgress(const StatePart& part,
                                                          const WriteProgress& own) {
  std::vector<WriteProgress> all(part.trainers, own);
  std::vector<Piece> messages;
  for (int rank = 1; rank < part.trainers; ++rank) {
    messages.push_back({rank, {0}, at::from_blob(&all[rank], {sizeof(own)}, at::kByte)});
  }
  MUSTER_RETURN_IF_ERROR(part.channel.Move(messages));
  return all;
}

WriteVerdict DecideOnWrites(std::span<const WriteProgress> all) {
  const auto failed = std::ranges::find(all, WriteProgress::kFailed, &WriteProgress::state);
  return {std::ranges::count(all, WriteProgress::kWriting, &WriteProgress::state) == 0,
          failed == all.end() ? -1 : static_cast<int>(failed - all.begin())};
}

// A worker's devices together may use half of what is free on the host.
int64_t MaxCopyBytes(const WorkerSetup& setup, std::span<const TensorPiece> pieces) {
  const int64_t free = setup.host_memory_bytes - PrivateMemoryInUse();
  const int64_t share = free / 2 / std::ssize(setup.backend.devices());
  if (!setup.backend.shares_memory()) return share;
  size_t bytes = 0;
  for (const TensorPiece& piece : pieces) {
    if (piece.role != TensorRole::kFixed) bytes += piece.values.nbytes();
  }
  // The host's memory is also what trains. With Adam, this is a quarter of a shard and its
  // gradient.
  return std::min(share, static_cast<int64_t>(bytes / 3));
}

}  // namespace

// One trainer's write of one checkpoint.
class PieceSaver::Write {
 public:
  Write(const GenerationContext& context, StatePart part, protocol::v1::WrittenCheckpoint plan,
        bool in_background, const FaultHook& fault_hook)
      : workload_(context.workload),
        part_(std::move(part)),
        plan_(std::move(plan)),
        copy_(ArrangePieces(), in_background ? MaxCopyBytes(context.setup, part_.pieces) : 0),
        outcome_(std::async(std::launch::async, [this, fault_hook] {
                   const absl::Cleanup close = [this] { copy_.Close(); };
                   return CatchErrors([&] { return WriteFiles(fault_hook); });
                 }).share()) {}
  Write(const Write&) = delete;
  Write& operator=(const Write&) = delete;
  ~Write() { Stop(); }

  const StatePart& part() const { return part_; }
  void Detach() { copy_.Detach(); }

  WriteProgress Progress(bool wait) {
    if (wait) {
      copy_.Detach();
      outcome_.wait();
    }
    if (outcome_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return {};
    progress_.state = outcome_.get().ok() ? WriteProgress::kDone : WriteProgress::kFailed;
    return progress_;
  }

  // Returns the checkpoint with the files of all trainers, or with this one's error.
  protocol::v1::WrittenCheckpoint Describe(std::span<const WriteProgress> all) const {
    protocol::v1::WrittenCheckpoint checkpoint = plan_;
    checkpoint.set_error(Printable(outcome_.get().message()));
    for (int kind = 0; kind < kFileKinds; ++kind) {
      for (int rank = 0; rank < std::ssize(all); ++rank) {
        if (all[rank].sizes[kind] == 0) continue;
        stored::v1::Manifest::File& file = *checkpoint.mutable_manifest()->add_files();
        file.set_name(NameOf(kind, rank));
        file.set_size_bytes(all[rank].sizes[kind]);
        file.set_crc32c(static_cast<uint32_t>(all[rank].checksums[kind]));
      }
    }
    return checkpoint;
  }

  // Once a trainer has said that it is done, only the first can know whether the checkpoint counts.
  void GiveUp() {
    Stop();
    if (is_first() || progress_.state != WriteProgress::kDone) {
      RemoveCheckpointFiles(workload_, plan_.folder());
    }
  }

 private:
  bool is_first() const { return part_.channel.rank() == 0; }

  void Stop() {
    copy_.Close();
    outcome_.wait();
  }

  int KindOf(const TensorPiece& piece) const {
    const bool is_frozen =
        piece.part == TensorPiece::Part::kModel && piece.role == TensorRole::kFixed;
    return is_frozen && frozen_apart_ ? int{kFrozenFile} : static_cast<int>(piece.part);
  }

  std::string FolderOf(int kind) const {
    return kind == kFrozenFile ? layout::FrozenFolder(plan_.folder()) : plan_.folder();
  }

  std::string NameOf(int kind, int rank) const {
    return kind == kFrozenFile ? layout::PieceFile(FolderOf(kind), rank)
                               : layout::PieceFile(layout::kTensorFiles[kind], rank);
  }

  // Drops the pieces that are stored already. Sorts the others by file, and there with the widest
  // types first, so that each is aligned.
  std::span<const TensorPiece> ArrangePieces() {
    if (!FrozenFilesOf(plan_.manifest()).empty()) {
      std::erase_if(part_.pieces, [&](const TensorPiece& it) { return KindOf(it) == kFrozenFile; });
    }
    std::ranges::stable_sort(part_.pieces, {}, [&](const TensorPiece& piece) {
      return std::pair(KindOf(piece), -piece.values.element_size());
    });
    return part_.pieces;
  }

  // A reader expects these, even if they hold nothing.
  bool IsRequired(int kind) const {
    return is_first() && (kind == kModelFile || kind == kOptimizerFile ||
                          (kind == kRoundsFile && part_.counters.has_rounds()));
  }

  absl::Status WriteFiles(const FaultHook& fault_hook) {
    const int64_t step = part_.counters.step();
    std::string folder;
    for (int kind = 0; kind < kFileKinds; ++kind) {
      if (kind == kOptimizerFile && fault_hook) fault_hook(Phase::kCheckpoint, step);
      const auto found = std::ranges::equal_range(
          part_.pieces, kind, {}, [&](const TensorPiece& piece) { return KindOf(piece); });
      if (found.empty() && !IsRequired(kind)) continue;
      if (const std::string path = CheckpointPath(workload_, FolderOf(kind)); path != folder) {
        MUSTER_RETURN_IF_ERROR(CreateOutputFolder(workload_, folder = path));
      }
      MUSTER_ASSIGN_OR_RETURN(
          const stored::v1::Manifest::File file,
          WritePieces(folder, NameOf(kind, part_.channel.rank()), {found.begin(), found.end()},
                      kind == kModelFile ? ModelMetadata(workload_, step) : TensorMetadata(),
                      [&](Append append) { return copy_.ReadNext(append); }));
      progress_.sizes[kind] = file.size_bytes();
      progress_.checksums[kind] = file.crc32c();
    }
    if (!is_first()) return absl::OkStatus();
    return SaveSmallFiles(workload_, part_.balance.get(), CheckpointPath(workload_, plan_.folder()),
                          *plan_.mutable_manifest());
  }

  const Workload& workload_;
  bool frozen_apart_ = StoresFrozenApart(workload_);
  StatePart part_;
  // These two belong to the writing thread until it ends.
  protocol::v1::WrittenCheckpoint plan_;
  WriteProgress progress_;
  BoundedCopy copy_;
  std::shared_future<absl::Status> outcome_;
};

PieceSaver::PieceSaver(const GenerationContext& context, Checkpointer& checkpointer,
                       Trainer& trainer)
    : context_(context), checkpointer_(checkpointer), trainer_(trainer) {}

PieceSaver::~PieceSaver() {
  if (write_ != nullptr) write_->GiveUp();
  if (trainer_.is_first_of_job()) checkpointer_.AbandonPieces();
}

absl::Status PieceSaver::Save(StatePart part, Checkpointer::Options options) {
  MUSTER_RETURN_IF_ERROR(Await());
  protocol::v1::WrittenCheckpoint plan;
  if (trainer_.is_first_of_job()) {
    plan = checkpointer_.BeginPieces(part.counters, context_.generation, options.checkpoint);
  }
  MUSTER_RETURN_IF_ERROR(part.channel.Share(plan, /*from=*/0));
  if (plan.folder().empty()) return absl::OkStatus();
  const bool in_background =
      options.in_background && ChangingBytes(context_.workload) >= kLeastBytesForBackground;
  write_ = std::make_shared<Write>(
      context_, std::move(part), std::move(plan), in_background,
      trainer_.is_first_of_worker() ? context_.setup.fault_hook : FaultHook());
  if (!in_background) return Await();
  trainer_.BeforeNextUpdate([weak = std::weak_ptr(write_)] {
    if (const std::shared_ptr<Write> write = weak.lock()) write->Detach();
  });
  return absl::OkStatus();
}

absl::Status PieceSaver::Conclude(bool wait) {
  if (write_ == nullptr) return absl::OkStatus();
  const Channel& channel = write_->part().channel;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<WriteProgress> all,
                          GatherProgress(write_->part(), write_->Progress(wait)));
  WriteVerdict verdict = DecideOnWrites(all);
  MUSTER_RETURN_IF_ERROR(channel.Share(&verdict, sizeof(verdict), /*from=*/0));
  if (!verdict.all_ended) return absl::OkStatus();
  protocol::v1::WrittenCheckpoint checkpoint = write_->Describe(all);
  if (verdict.first_failed >= 0) {
    protocol::v1::WrittenCheckpoint failed;
    failed.set_error(checkpoint.error());
    MUSTER_RETURN_IF_ERROR(channel.Share(failed, verdict.first_failed));
    checkpoint.set_error(failed.error().empty() ? "a piece was not written" : failed.error());
  }
  write_.reset();
  if (trainer_.is_first_of_job()) checkpointer_.EndPieces(std::move(checkpoint), !wait);
  return absl::OkStatus();
}

}  // namespace muster
