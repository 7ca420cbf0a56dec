#include "common/machine/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include <absl/algorithm/container.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

namespace muster {
namespace {

namespace fs = std::filesystem;

// Version 2 has one hierarchy for all controllers, and /proc names none for it.
constexpr std::string_view kUnified;

bool Lists(std::string_view list, std::string_view item) {
  return absl::c_linear_search(absl::StrSplit(list, ','), item);
}

std::optional<fs::path> OwnGroup(const fs::path& root, std::string_view controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    // NUMBER:CONTROLLERS:PATH
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && Lists(fields[1], controller)) return fields[2];
  }
  return std::nullopt;
}

// The kernel writes spaces and backslashes in octal.
fs::path MountPath(const std::string& field) {
  std::string path;
  return absl::CUnescape(field, &path) ? path : field;
}

// The folders of this process's group and of those above it. A container's mount often begins at
// its own group, so the group's path counts from the mount's.
std::vector<fs::path> GroupFolders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  const std::optional<fs::path> group = OwnGroup(root, controller);
  if (!group) return folders;
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    // ID PARENT DEVICE GROUP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool matches = controller == kUnified ? dash[1] == "cgroup2"
                                                : dash[1] == "cgroup" && Lists(dash[3], controller);
    const fs::path below = group->lexically_relative(MountPath(fields[3]));
    if (!matches || below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / MountPath(fields[4]).relative_path());
    for (const fs::path& name : below) folders.push_back(folders.back() / name);
  }
  return folders;
}

// For no limit, a file holds "max", which does not parse, or -1.
template <typename Number>
void Tighten(std::optional<Number>& limit, Number found) {
  if (found > 0) limit = std::min(limit.value_or(found), found);
}

}  // namespace

std::optional<double> CgroupCpuLimit(const fs::path& root) {
  std::optional<double> limit;
  double quota = 0;
  double period = 0;
  for (const fs::path& folder : GroupFolders(root, kUnified)) {
    if (std::ifstream(folder / "cpu.max") >> quota >> period) Tighten(limit, quota / period);
  }
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    if (std::ifstream(folder / "cpu.cfs_quota_us") >> quota &&
        std::ifstream(folder / "cpu.cfs_period_us") >> period) {
      Tighten(limit, quota / period);
    }
  }
  return limit;
}

std::optional<int64_t> CgroupMemoryLimit(const fs::path& root) {
  std::optional<int64_t> limit;
  int64_t bytes = 0;
  for (const fs::path& folder : GroupFolders(root, kUnified)) {
    if (std::ifstream(folder / "memory.max") >> bytes) Tighten(limit, bytes);
  }
  for (const fs::path& folder : GroupFolders(root, "memory")) {
    if (std::ifstream(folder / "memory.limit_in_bytes") >> bytes) Tighten(limit, bytes);
  }
  return limit;
}

}  // namespace muster
