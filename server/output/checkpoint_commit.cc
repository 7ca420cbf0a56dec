#include "server/output/checkpoint_commit.h"

#include <algorithm>
#include <functional>
#include <map>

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

// The names of the folders that look like checkpoints, the newest first.
absl::StatusOr<std::vector<std::string>> ListCheckpoints(const std::string& output) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names,
                          ListFolder(JoinPath(output, layout::kCheckpoints)));
  std::erase_if(names, std::not_fn(layout::IsCheckpointFolder));
  std::ranges::reverse(names);
  return names;
}

std::string PathOf(const std::string& output, const std::string& name) {
  return JoinPath(JoinPath(output, layout::kCheckpoints), name);
}

// Unset unless the checkpoint is committed, and training has gone on from it.
absl::StatusOr<std::optional<stored::v1::Counters>> CountersOf(const std::string& folder) {
  const auto manifest = ReadManifest(folder);
  const absl::StatusOr<bool> abandoned = manifest.ok() ? IsAbandoned(folder) : manifest.status();
  if (IsStoreFailure(folder, abandoned.status())) return abandoned.status();
  if (abandoned.value_or(true)) return std::nullopt;
  return manifest->counters();
}

absl::StatusOr<bool> IsCommitted(const std::string& folder) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts manifest, Examine(JoinPath(folder, layout::kManifest)));
  return manifest.exists();
}

// `names` are those of ListCheckpoints.
absl::StatusOr<std::optional<BestCheckpoint>> BestAmong(const std::string& output,
                                                        const std::vector<std::string>& names) {
  // A checkpoint from just before a validation is known as the best only to later ones.
  std::map<int64_t, double> bests;
  for (const std::string& name : names) {
    MUSTER_ASSIGN_OR_RETURN(const auto counters, CountersOf(PathOf(output, name)));
    if (!counters || counters->step() == 0) continue;
    bests.emplace(counters->standing().best_step(), counters->standing().best_loss());
    if (const auto best = bests.find(counters->step()); best != bests.end()) {
      return BestCheckpoint{name, best->first, best->second};
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<BestCheckpoint>> FindBestCheckpoint(
    const std::string& output, const v1::Checkpointing& settings) {
  if (!settings.keep_best()) return std::nullopt;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  return BestAmong(output, names);
}

absl::Status CommitCheckpoint(const std::string& output,
                              const protocol::v1::WrittenCheckpoint& written,
                              const v1::Checkpointing& settings) {
  if (!written.error().empty()) return Refused(written.error());
  const std::string& job_uid = written.manifest().job_uid();
  if (!layout::IsCheckpointFolderOf(written.folder(), job_uid) ||
      written.folder().find('/') != std::string::npos) {
    return Invalid(written.folder(), " is not the name of a checkpoint");
  }
  const std::string folder = PathOf(output, written.folder());
  // An object store would take a manifest for files that are gone.
  MUSTER_RETURN_IF_ERROR(OpenFile(JoinPath(folder, layout::kModel)).status());
  // Rewriting a whole manifest could tear it.
  if (!ReadManifest(folder).ok()) MUSTER_RETURN_IF_ERROR(WriteManifest(folder, written.manifest()));

  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  MUSTER_ASSIGN_OR_RETURN(const auto best,
                          settings.keep_best() ? BestAmong(output, names) : std::nullopt);
  int kept = 0;
  for (const std::string& name : names) {
    // Later steps are still being written, and may not push out a whole checkpoint.
    if (name > written.folder() || !layout::IsCheckpointFolderOf(name, job_uid)) continue;
    if (kept < settings.keep()) {
      MUSTER_ASSIGN_OR_RETURN(const auto counters, CountersOf(PathOf(output, name)));
      if (counters) ++kept;
    } else if (!best || name != best->folder) {
      // What cannot be removed now is tried again at the next commit.
      RemoveCheckpoint(PathOf(output, name)).IgnoreError();
    }
  }
  return absl::OkStatus();
}

absl::Status AbandonLaterCheckpoints(const std::string& output, int64_t step) {
  const std::string first_later = layout::CheckpointFolder(step + 1, "", /*seat=*/0);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  for (const std::string& name : names) {
    if (name < first_later) continue;
    const std::string folder = PathOf(output, name);
    const absl::StatusOr<bool> committed = IsCommitted(folder);
    if (IsStoreFailure(folder, committed.status())) return committed.status();
    if (committed.value_or(false)) {
      MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, layout::kAbandoned), ""));
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveUnfinishedCheckpoints(const std::string& output, const std::string& job_uid) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  for (const std::string& name : names) {
    if (!layout::IsCheckpointFolderOf(name, job_uid)) continue;
    MUSTER_ASSIGN_OR_RETURN(const bool committed, IsCommitted(PathOf(output, name)));
    if (!committed) MUSTER_RETURN_IF_ERROR(Remove(PathOf(output, name)));
  }
  return absl::OkStatus();
}

}  // namespace muster
