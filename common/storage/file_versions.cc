#include "common/storage/file_versions.h"

#include <algorithm>

#include "common/base/status.h"

namespace muster {

FileVersions::FileVersions(std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    const absl::StatusOr<FileVersion> version = VersionOf(path);
    if (!version.ok()) return;
    versions_.emplace_back(path, *version);
  }
}

absl::Status FileVersions::CheckUnchanged() const {
  for (const auto& [path, before] : versions_) {
    MUSTER_ASSIGN_OR_RETURN(const FileVersion after, VersionOf(path));
    if (after.tag != before.tag) return Refused(path, ": was changed while it was read");
  }
  return absl::OkStatus();
}

std::string FileVersions::Newest() const {
  const auto newest = std::ranges::max_element(
      versions_, {}, [](const auto& entry) { return entry.second.modified; });
  return newest == versions_.end() ? "" : newest->first;
}

}  // namespace muster
