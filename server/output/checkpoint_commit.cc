#include "server/output/checkpoint_commit.h"

#include <ranges>

#include "common/files.h"
#include "common/manifest.h"
#include "common/output_layout.h"
#include "common/status.h"

namespace muster {
namespace {

// The manifest goes first, so that a half-removed folder is never taken for a checkpoint.
absl::Status RemoveCheckpoint(const std::string& folder) {
  MUSTER_RETURN_IF_ERROR(Remove(JoinPath(folder, layout::kManifest)));
  return Remove(folder);
}

}  // namespace

absl::Status CommitCheckpoint(const std::string& output,
                              const protocol::v1::WrittenCheckpoint& written, int keep) {
  if (!written.error().empty()) return Refused(written.error());
  const std::string& job_uid = written.manifest().job_uid();
  if (!layout::IsCheckpointFolderOf(written.folder(), job_uid) ||
      written.folder().find('/') != std::string::npos) {
    return Invalid(written.folder(), " is not the name of a checkpoint");
  }
  const std::string root = JoinPath(output, layout::kCheckpoints);
  const std::string folder = JoinPath(root, written.folder());
  // Rewriting a whole manifest could tear it.
  if (!ReadManifest(folder).ok()) MUSTER_RETURN_IF_ERROR(WriteManifest(folder, written.manifest()));

  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  int kept = 0;
  for (const std::string& name : names | std::views::reverse) {
    // Later steps are still being written, and may not push out a whole checkpoint.
    if (name > written.folder() || !layout::IsCheckpointFolderOf(name, job_uid)) continue;
    const std::string older = JoinPath(root, name);
    if (kept >= keep) {
      // What cannot be removed now is tried again at the next commit.
      RemoveCheckpoint(older).IgnoreError();
    } else if (ReadManifest(older).ok() && !Exists(JoinPath(older, layout::kAbandoned))) {
      ++kept;
    }
  }
  return absl::OkStatus();
}

absl::Status AbandonLaterCheckpoints(const std::string& output, int64_t step) {
  const std::string root = JoinPath(output, layout::kCheckpoints);
  const std::string first_later = layout::CheckpointFolder(step + 1, "", /*seat=*/0);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    if (layout::IsCheckpointFolder(name) && name >= first_later &&
        Exists(JoinPath(folder, layout::kManifest))) {
      MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, layout::kAbandoned), ""));
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveUnfinishedCheckpoints(const std::string& output, const std::string& job_uid) {
  const std::string root = JoinPath(output, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    if (layout::IsCheckpointFolderOf(name, job_uid) &&
        !Exists(JoinPath(folder, layout::kManifest))) {
      MUSTER_RETURN_IF_ERROR(Remove(folder));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
