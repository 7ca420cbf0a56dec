#include "server/output/checkpoint_commit.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>

#include "common/base/status.h"
#include "common/formats/frozen_files.h"
#include "common/formats/manifest.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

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
  const absl::StatusOr<CommitState> state =
      manifest.ok() ? CommitStateOf(folder) : manifest.status();
  if (IsStoreFailure(folder, state.status())) return state.status();
  if (!state.ok() || *state != CommitState::kCommitted) return std::nullopt;
  return manifest->counters();
}

absl::Status RemoveUnlessCommitted(const std::string& folder, bool keep_unconfirmed) {
  MUSTER_ASSIGN_OR_RETURN(const CommitState state, CommitStateOf(folder));
  const bool goes = state == CommitState::kUnfinished ||
                    (state == CommitState::kUnconfirmed && !keep_unconfirmed);
  return goes ? Remove(folder) : absl::OkStatus();
}

absl::Status CheckName(const protocol::v1::WrittenCheckpoint& written) {
  const bool is_own = layout::IsCheckpointFolderOf(written.folder(), written.manifest().job_uid());
  if (is_own && written.folder().find('/') == std::string::npos) return absl::OkStatus();
  return Invalid(written.folder(), " is not the name of a checkpoint");
}

// An object store would take a manifest for files that are gone.
absl::Status CheckPresent(const std::string& folder, const stored::v1::Manifest& manifest) {
  if (!HasPieces(manifest)) return OpenFile(JoinPath(folder, layout::kModel)).status();
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  for (const stored::v1::Manifest::File& file : manifest.files()) {
    if (std::ranges::binary_search(names, file.name())) continue;
    // The listing of a shared disk may lag behind what another machine has written.
    MUSTER_ASSIGN_OR_RETURN(const std::string path, PathOfFile(folder, file.name()));
    MUSTER_RETURN_IF_ERROR(OpenFile(path).status());
  }
  return absl::OkStatus();
}

// Whether its writers' generation has ended, so that they will never finish it.
bool IsOfEarlierGeneration(const std::string& name, const stored::v1::Manifest& committed) {
  const int64_t generation = layout::GenerationOfFolder(name);
  return generation > 0 && generation < committed.generation();
}

// Removes the job's folders of frozen weights that no checkpoint needs, other than the `spared`.
absl::Status RemoveUnusedFrozenFolders(const std::string& output, const std::string& job_uid,
                                       absl::FunctionRef<bool(const std::string&)> spared) {
  const std::string root = JoinPath(output, layout::kCheckpoints);
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(root));
  std::erase_if(names, [&](const std::string& name) {
    return !layout::IsCheckpointFolderOf(layout::CheckpointOfFrozenFolder(name), job_uid) ||
           spared(name);
  });
  if (names.empty()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const std::set<std::string> in_use,
                          FrozenFoldersInUse(root, job_uid, /*unless_linked=*/true));
  for (const std::string& name : names) {
    if (!in_use.contains(name)) MUSTER_RETURN_IF_ERROR(Remove(JoinPath(root, name)));
  }
  return absl::OkStatus();
}

// Unset if the worker was cut short while it wrote that last file.
absl::StatusOr<std::optional<protocol::v1::Report>> ReportLeftIn(const std::string& output,
                                                                 const std::string& name) {
  const absl::StatusOr<stored::v1::Unconfirmed> left = ReadUnconfirmed(PathOf(output, name));
  if (absl::IsDataLoss(left.status())) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(left.status());
  protocol::v1::Report report;
  if (!report.ParseFromString(left->backlog())) report.Clear();
  *report.mutable_counters() = left->manifest().counters();
  const int64_t last_note = report.notes().empty() ? 0 : report.notes().rbegin()->number();
  protocol::v1::Note& note = *report.add_notes();
  note.set_number(last_note + 1);
  note.mutable_checkpoint()->set_folder(name);
  *note.mutable_checkpoint()->mutable_manifest() = left->manifest();
  return report;
}

// `names` are those of ListCheckpoints.
absl::StatusOr<std::optional<BestCheckpoint>> BestAmong(const std::string& output,
                                                        const std::vector<std::string>& names) {
  // A checkpoint from just before a validation is known as the best only to later ones.
  std::map<int64_t, stored::v1::Standing> bests;
  for (const std::string& name : names) {
    MUSTER_ASSIGN_OR_RETURN(const auto counters, CountersOf(PathOf(output, name)));
    if (!counters || counters->step() == 0) continue;
    bests.emplace(counters->standing().best_step(), counters->standing());
    if (const auto best = bests.find(counters->step()); best != bests.end()) {
      return BestCheckpoint{name, best->second};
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
  const std::string& job_uid = written.manifest().job_uid();
  MUSTER_RETURN_IF_ERROR(CheckName(written));
  const std::string folder = PathOf(output, written.folder());
  const absl::Status present = CheckPresent(folder, written.manifest());
  if (absl::IsNotFound(present)) Remove(folder).IgnoreError();
  MUSTER_RETURN_IF_ERROR(present);
  LinkFrozenFiles(folder, written.manifest());
  // Rewriting a whole manifest could tear it.
  if (!ReadManifest(folder).ok()) MUSTER_RETURN_IF_ERROR(WriteManifest(folder, written.manifest()));
  MUSTER_RETURN_IF_ERROR(Remove(JoinPath(folder, layout::kUnconfirmed)));

  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  MUSTER_ASSIGN_OR_RETURN(const auto best,
                          settings.keep_best() ? BestAmong(output, names) : std::nullopt);
  int kept = 0;
  for (const std::string& name : names) {
    if (!layout::IsCheckpointFolderOf(name, job_uid)) continue;
    if (IsOfEarlierGeneration(name, written.manifest())) {
      RemoveUnlessCommitted(PathOf(output, name), /*keep_unconfirmed=*/true).IgnoreError();
    }
    // Later steps are still being written, and may not push out a whole checkpoint.
    if (name > written.folder()) continue;
    if (kept < settings.keep()) {
      MUSTER_ASSIGN_OR_RETURN(const auto counters, CountersOf(PathOf(output, name)));
      if (counters) ++kept;
    } else if (!best || name != best->folder) {
      // What cannot be removed now is tried again at the next commit.
      RemoveCheckpoint(PathOf(output, name)).IgnoreError();
    }
  }
  const ManifestFiles frozen = FrozenFilesOf(written.manifest());
  if (frozen.empty()) return absl::OkStatus();
  // The next checkpoints will list the same files, or have begun to write others.
  RemoveUnusedFrozenFolders(output, job_uid, [&](const std::string& name) {
    return name == layout::FolderOfFrozenFile(frozen.front().name()) ||
           layout::CheckpointOfFrozenFolder(name) > written.folder();
  }).IgnoreError();
  return absl::OkStatus();
}

absl::Status CollectCheckpoints(const std::string& output, const std::string& job_uid,
                                OutputTask::Collect& collect) {
  // First, since a worker leaves its mark after its last checkpoint.
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> marks,
                          ListFolder(JoinPath(output, layout::WorkFolder(job_uid))));
  for (const int64_t seat : collect.seats) {
    if (std::ranges::binary_search(marks, layout::ExitMark(seat))) collect.exited.insert(seat);
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  for (const std::string& name : names | std::views::reverse) {
    const auto wrote = [&](int64_t seat) {
      return layout::IsCheckpointFolderOf(name, job_uid, seat);
    };
    if (std::ranges::none_of(collect.seats, wrote)) continue;
    MUSTER_ASSIGN_OR_RETURN(const CommitState state, CommitStateOf(PathOf(output, name)));
    if (state != CommitState::kUnconfirmed) continue;
    MUSTER_ASSIGN_OR_RETURN(auto report, ReportLeftIn(output, name));
    if (report) collect.reports.push_back(*std::move(report));
  }
  return absl::OkStatus();
}

absl::Status AbandonLaterCheckpoints(const std::string& output, const std::string& job_uid,
                                     int64_t step) {
  const std::string first_later = layout::CheckpointFolder(step + 1, "", /*seat=*/0);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  for (const std::string& name : names) {
    if (name < first_later) continue;
    const std::string folder = PathOf(output, name);
    const absl::StatusOr<CommitState> state = CommitStateOf(folder);
    if (IsStoreFailure(folder, state.status())) return state.status();
    if (!state.ok()) continue;
    if (*state == CommitState::kCommitted ||
        (*state == CommitState::kUnconfirmed && !layout::IsCheckpointFolderOf(name, job_uid))) {
      MUSTER_RETURN_IF_ERROR(WriteFile(JoinPath(folder, layout::kAbandoned), ""));
    }
  }
  return absl::OkStatus();
}

absl::Status DiscardCheckpoint(const std::string& output,
                               const protocol::v1::WrittenCheckpoint& written) {
  MUSTER_RETURN_IF_ERROR(CheckName(written));
  return RemoveUnlessCommitted(PathOf(output, written.folder()), /*keep_unconfirmed=*/false);
}

absl::Status RemoveUncommittedCheckpoints(const std::string& output, const std::string& job_uid,
                                          bool keep_unconfirmed) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListCheckpoints(output));
  for (const std::string& name : names) {
    if (!layout::IsCheckpointFolderOf(name, job_uid)) continue;
    MUSTER_RETURN_IF_ERROR(RemoveUnlessCommitted(PathOf(output, name), keep_unconfirmed));
  }
  return RemoveUnusedFrozenFolders(output, job_uid, [](const std::string&) { return false; });
}

}  // namespace muster
