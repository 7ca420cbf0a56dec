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

template <typename Unwanted>
absl::Status RemoveOwnCheckpoints(const std::string& output, const std::string& job_uid,
                                  Unwanted unwanted) {
  const std::string root = JoinPath(output, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  for (const std::string& name : names) {
    const std::string folder = JoinPath(root, name);
    if (layout::IsCheckpointFolderOf(name, job_uid) && unwanted(name, folder)) {
      MUSTER_RETURN_IF_ERROR(RemoveCheckpoint(folder));
    }
  }
  return absl::OkStatus();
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
    if (kept >= keep) {
      // What cannot be removed now is tried again at the next commit.
      RemoveCheckpoint(JoinPath(root, name)).IgnoreError();
    } else if (ReadManifest(JoinPath(root, name)).ok()) {
      ++kept;
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveLaterCheckpoints(const std::string& output, const std::string& job_uid,
                                    int64_t step) {
  const std::string first_later = layout::CheckpointFolder(step + 1, job_uid, /*seat=*/0);
  return RemoveOwnCheckpoints(
      output, job_uid,
      [&](const std::string& name, const std::string& /*folder*/) { return name >= first_later; });
}

absl::Status RemoveUnfinishedCheckpoints(const std::string& output, const std::string& job_uid) {
  return RemoveOwnCheckpoints(output, job_uid,
                              [](const std::string& /*name*/, const std::string& folder) {
                                return !Exists(JoinPath(folder, layout::kManifest));
                              });
}

}  // namespace muster
