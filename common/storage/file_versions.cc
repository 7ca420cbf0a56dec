#include "common/storage/file_versions.h"

#include <algorithm>
#include <optional>

#include "common/base/status.h"
#include "common/storage/in_parallel.h"

namespace muster {

FileVersions::FileVersions(std::span<const std::string> paths) {
  std::vector<std::optional<FileVersion>> found(paths.size());
  InParallel(paths.size(), [&](size_t index) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(found[index], VersionOf(paths[index]));
    return absl::OkStatus();
  }).IgnoreError();
  for (size_t index = 0; index < paths.size() && found[index]; ++index) {
    versions_.emplace_back(paths[index], *found[index]);
  }
}

absl::Status FileVersions::CheckUnchanged() const {
  return InParallel(versions_.size(), [&](size_t index) -> absl::Status {
    const auto& [path, before] = versions_[index];
    MUSTER_ASSIGN_OR_RETURN(const FileVersion after, VersionOf(path));
    if (after.tag != before.tag) return Refused(path, ": was changed while it was read");
    return absl::OkStatus();
  });
}

std::string FileVersions::Newest() const {
  const auto newest = std::ranges::max_element(
      versions_, {}, [](const auto& entry) { return entry.second.modified; });
  return newest == versions_.end() ? "" : newest->first;
}

}  // namespace muster
