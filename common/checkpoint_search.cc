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

bool LooksLikeCheckpoint(const std::string& folder) {
  return Exists(JoinPath(folder, layout::kManifest)) ||
         layout::IsCheckpointFolder(std::filesystem::path(folder).filename().string());
}

// Among the checkpoints in `root`: those of one job, or with an empty uid those of any.
absl::StatusOr<std::optional<FoundCheckpoint>> NewestWhole(const std::string& root,
                                                           const std::string& job_uid,
                                                           Notice notice) {
  const auto pass_over = [&](const absl::Status& damage) {
    notice(absl::StrCat("passed over a checkpoint: ", damage.message()));
  };
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  std::vector<FoundCheckpoint> candidates;
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    if (job_uid.empty() ? !LooksLikeCheckpoint(folder)
                        : !layout::IsCheckpointFolderOf(name, job_uid))
      continue;
    if (IsAbandoned(folder)) {
      pass_over(Refused(folder, ": training has since gone on from an earlier step"));
      continue;
    }
    auto manifest = ReadManifest(folder);
    // A later release's checkpoint is not damaged, and an older one is no substitute for it.
    if (absl::IsUnimplemented(manifest.status())) return manifest.status();
    if (manifest.ok()) {
      candidates.push_back({folder, *std::move(manifest)});
    } else {
      pass_over(manifest.status());
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const FoundCheckpoint& found) {
    return found.manifest.counters().step();
  });
  for (const FoundCheckpoint& found : candidates) {
    const absl::Status verified = VerifyFiles(found.folder, found.manifest);
    if (verified.ok()) return found;
    pass_over(verified);
  }
  return std::nullopt;
}

absl::StatusOr<FoundCheckpoint> FindResumePoint(const std::string& path, Notice notice) {
  if (!IsFolder(path)) {
    return Invalid(
        path, Exists(path) ? " is a file; name a checkpoint's folder, or use model.initial_weights"
                           : " does not exist");
  }
  if (LooksLikeCheckpoint(path)) {
    MUSTER_ASSIGN_OR_RETURN(stored::v1::Manifest manifest, ReadManifest(path));
    MUSTER_RETURN_IF_ERROR(VerifyFiles(path, manifest));
    return FoundCheckpoint{path, std::move(manifest)};
  }
  const std::string inner = JoinPath(path, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(std::optional<FoundCheckpoint> newest,
                          NewestWhole(IsFolder(inner) ? inner : path, "", notice));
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
