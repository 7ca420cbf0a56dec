#include "common/checkpoint_search.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "common/files.h"
#include "common/manifest.h"
#include "common/output_layout.h"
#include "common/status.h"

namespace muster {
namespace {

absl::StatusOr<bool> LooksLikeCheckpoint(const std::string& folder) {
  if (layout::IsCheckpointFolder(std::filesystem::path(folder).filename().string())) return true;
  const absl::StatusOr<FileFacts> manifest = Examine(JoinPath(folder, layout::kManifest));
  if (IsStoreFailure(folder, manifest.status())) return manifest.status();
  return manifest.ok() && manifest->exists();
}

absl::StatusOr<stored::v1::Manifest> ReadUnlessAbandoned(const std::string& folder) {
  MUSTER_ASSIGN_OR_RETURN(const bool abandoned, IsAbandoned(folder));
  if (!abandoned) return ReadManifest(folder);
  return absl::OutOfRangeError(folder + ": training has since gone on from an earlier step");
}

// Among the checkpoints in `root`: those of one job, or with an empty uid those of any.
absl::StatusOr<std::optional<FoundCheckpoint>> NewestWhole(const std::string& root,
                                                           const std::string& job_uid,
                                                           Notice notice) {
  const auto pass_over = [&](const absl::Status& damage) {
    // Neither a later release's checkpoint nor one that a disk or a store fails to read is damaged,
    // and an older one is no substitute for it.
    if (absl::IsUnimplemented(damage) || absl::IsFailedPrecondition(damage)) return damage;
    notice(absl::StrCat("passed over a checkpoint: ", damage.message()));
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
    auto manifest = ReadUnlessAbandoned(folder);
    if (manifest.ok()) {
      candidates.push_back({folder, *std::move(manifest)});
    } else {
      MUSTER_RETURN_IF_ERROR(pass_over(manifest.status()));
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const FoundCheckpoint& found) {
    return found.manifest.counters().step();
  });
  for (const FoundCheckpoint& found : candidates) {
    const absl::Status verified = VerifyFiles(found.folder, found.manifest);
    if (verified.ok()) return found;
    MUSTER_RETURN_IF_ERROR(pass_over(verified));
  }
  return std::nullopt;
}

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
    MUSTER_ASSIGN_OR_RETURN(stored::v1::Manifest manifest, ReadManifest(path));
    MUSTER_RETURN_IF_ERROR(VerifyFiles(path, manifest));
    return FoundCheckpoint{path, std::move(manifest)};
  }
  const std::string inner = JoinPath(path, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const FileFacts inner_facts, Examine(inner));
  MUSTER_ASSIGN_OR_RETURN(std::optional<FoundCheckpoint> newest,
                          NewestWhole(inner_facts.is_folder() ? inner : path, "", notice));
  if (!newest) return absl::NotFoundError(path + " holds no whole checkpoint");
  return *std::move(newest);
}

}  // namespace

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
