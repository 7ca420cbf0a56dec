#include "common/formats/frozen_files.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/strip.h>

#include "common/base/status.h"
#include "common/formats/manifest.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"
#include "common/storage/hard_link.h"

namespace muster {
namespace {

std::string SharedPath(std::string_view root, const std::string& name) {
  return JoinPath(JoinPath(root, layout::FolderOfFrozenFile(name)), name);
}

std::string_view ParentOf(std::string_view folder) {
  folder = absl::StripSuffix(folder, "/");
  return folder.substr(0, folder.rfind('/'));
}

bool AreShared(const std::string& root, const ManifestFiles& files) {
  return !files.empty() && std::ranges::all_of(files, [&](const stored::v1::Manifest::File& file) {
    return Examine(SharedPath(root, file.name())).value_or(FileFacts()).size == file.size_bytes();
  });
}

}  // namespace

ManifestFiles FrozenFilesOf(const stored::v1::Manifest& manifest) {
  ManifestFiles files;
  for (const stored::v1::Manifest::File& file : manifest.files()) {
    if (layout::IsFrozenFile(file.name())) files.push_back(file);
  }
  return files;
}

absl::StatusOr<std::string> PathOfFile(const std::string& folder, const std::string& name) {
  const std::string own = JoinPath(folder, name);
  if (!layout::IsFrozenFile(name)) return own;
  for (const std::string& path : {own, SharedPath(ParentOf(folder), name)}) {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
    if (facts.exists()) return path;
  }
  return own;
}

void LinkFrozenFiles(const std::string& folder, const stored::v1::Manifest& manifest) {
  for (const stored::v1::Manifest::File& file : FrozenFilesOf(manifest)) {
    HardLink(SharedPath(ParentOf(folder), file.name()), JoinPath(folder, file.name()))
        .IgnoreError();
  }
}

ManifestFiles FindFrozenFiles(const std::string& root, const std::string& job_uid,
                              const stored::v1::Manifest& latest) {
  if (ManifestFiles files = FrozenFilesOf(latest); AreShared(root, files)) return files;
  const std::vector<std::string> names = ListFolder(root).value_or(std::vector<std::string>());
  for (const std::string& name : names | std::views::reverse) {
    if (!layout::IsCheckpointFolderOf(name, job_uid)) continue;
    // An abandoned one may have been passed over because its frozen files are corrupt.
    const std::string folder = JoinPath(root, name);
    const CommitState state = CommitStateOf(folder).value_or(CommitState::kUnfinished);
    if (state != CommitState::kCommitted) continue;
    ManifestFiles files = FrozenFilesOf(ReadManifest(folder).value_or(stored::v1::Manifest()));
    return AreShared(root, files) ? files : ManifestFiles();
  }
  return {};
}

absl::StatusOr<std::set<std::string>> FrozenFoldersInUse(const std::string& root,
                                                         const std::string& job_uid,
                                                         bool unless_linked) {
  std::set<std::string> in_use;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(root));
  for (const std::string& name : names) {
    if (!layout::IsCheckpointFolderOf(name, job_uid)) continue;
    const std::string folder = JoinPath(root, name);
    const absl::StatusOr<stored::v1::Manifest> manifest = ReadManifestOrUnconfirmed(folder);
    if (absl::IsDataLoss(manifest.status())) continue;
    MUSTER_RETURN_IF_ERROR(manifest.status());
    for (const stored::v1::Manifest::File& file : FrozenFilesOf(*manifest)) {
      if (unless_linked && Exists(JoinPath(folder, file.name()))) continue;
      in_use.emplace(layout::FolderOfFrozenFile(file.name()));
    }
  }
  return in_use;
}

}  // namespace muster
