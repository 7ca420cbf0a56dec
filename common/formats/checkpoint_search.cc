#include "common/formats/checkpoint_search.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr std::string_view kPassedOver = "passed over a checkpoint: ";

absl::StatusOr<bool> LooksLikeCheckpoint(const std::string& folder) {
  if (layout::IsCheckpointFolder(std::filesystem::path(folder).filename().string())) return true;
  const absl::StatusOr<CommitState> state = CommitStateOf(folder);
  if (IsStoreFailure(folder, state.status())) return state.status();
  return state.value_or(CommitState::kUnfinished) != CommitState::kUnfinished;
}

absl::StatusOr<FoundCheckpoint> Describe(const std::string& folder) {
  FoundCheckpoint found{.folder = folder};
  MUSTER_ASSIGN_OR_RETURN(found.state, CommitStateOf(folder));
  MUSTER_ASSIGN_OR_RETURN(found.manifest, found.state == CommitState::kUnconfirmed
                                              ? ReadManifestOrUnconfirmed(folder)
                                              : ReadManifest(folder));
  return found;
}

// Whether its job went on without the worker that wrote it, as a later generation's commit shows.
bool WasLeftBehind(const FoundCheckpoint& found, std::span<const FoundCheckpoint> all) {
  return found.state == CommitState::kUnconfirmed &&
         std::ranges::any_of(all, [&](const FoundCheckpoint& other) {
           return other.state == CommitState::kCommitted &&
                  other.manifest.job_uid() == found.manifest.job_uid() &&
                  other.manifest.generation() > found.manifest.generation();
         });
}

// Among the checkpoints in `root`: those of one job, or with an empty uid those of any.
absl::StatusOr<std::optional<FoundCheckpoint>> NewestWhole(const std::string& root,
                                                           const std::string& job_uid,
                                                           Notice notice) {
  const auto pass_over = [&](const absl::Status& damage) {
    // Neither a later release's checkpoint nor one that a disk or a store fails to read is damaged,
    // and an older one is no substitute for it.
    if (absl::IsUnimplemented(damage) || absl::IsFailedPrecondition(damage)) return damage;
    notice(absl::StrCat(kPassedOver, damage.message()));
    return absl::OkStatus();
  };
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  std::vector<FoundCheckpoint> candidates;
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    MUSTER_ASSIGN_OR_RETURN(const bool wanted, job_uid.empty()
                                                   ? LooksLikeCheckpoint(folder)
                                                   : layout::IsCheckpointFolderOf(name, job_uid));
    if (!wanted) continue;
    absl::StatusOr<FoundCheckpoint> found = Describe(folder);
    if (!found.ok()) {
      MUSTER_RETURN_IF_ERROR(pass_over(found.status()));
    } else if (found->state == CommitState::kAbandoned) {
      notice(
          absl::StrCat(kPassedOver, folder, ": training has since gone on from an earlier step"));
    } else if (found->state == CommitState::kCommitted || job_uid.empty()) {
      // A job's own coordinator has committed all that count before the job loads one.
      candidates.push_back(*std::move(found));
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const FoundCheckpoint& found) {
    return found.manifest.counters().step();
  });
  for (const FoundCheckpoint& found : candidates) {
    if (WasLeftBehind(found, candidates)) continue;
    const absl::Status verified = VerifyFiles(found.folder, found.manifest);
    if (verified.ok()) return found;
    MUSTER_RETURN_IF_ERROR(pass_over(verified));
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<FoundCheckpoint> FindResumePoint(const std::string& path, Notice notice) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  if (!facts.is_folder()) {
    return Invalid(path,
                   facts.exists()
                       ? " is a file; name a checkpoint's folder, or use model.initial_weights"
                       : " does not exist");
  }
  MUSTER_ASSIGN_OR_RETURN(const bool is_checkpoint, LooksLikeCheckpoint(path));
  if (is_checkpoint) {
    MUSTER_ASSIGN_OR_RETURN(FoundCheckpoint found, Describe(path));
    MUSTER_RETURN_IF_ERROR(VerifyFiles(path, found.manifest));
    return found;
  }
  const std::string inner = JoinPath(path, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts inner_facts, Examine(inner));
  MUSTER_ASSIGN_OR_RETURN(std::optional<FoundCheckpoint> newest,
                          NewestWhole(inner_facts.is_folder() ? inner : path, "", notice));
  if (!newest) return absl::NotFoundError(path + " holds no whole checkpoint");
  return *std::move(newest);
}

absl::StatusOr<std::optional<FoundCheckpoint>> FindCheckpoint(const v1::JobSpec& spec,
                                                              const std::string& job_uid,
                                                              Notice notice) {
  MUSTER_ASSIGN_OR_RETURN(
      std::optional<FoundCheckpoint> found,
      NewestWhole(JoinPath(spec.output(), layout::kCheckpoints), job_uid, notice));
  if (!found && !spec.resume_from().empty()) {
    MUSTER_ASSIGN_OR_RETURN(found, At("resume_from", FindResumePoint(spec.resume_from(), notice)));
  }
  if (found) found->in_output = IsWithin(found->folder, spec.output());
  return found;
}

}  // namespace muster
