#include "common/storage/roots.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "common/base/status.h"
#include "common/base/storage_address.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

// As many as Linux follows.
constexpr int kMaxLinks = 40;

struct Root {
  std::string path;
  bool writable;
};

// The roots and grants that are in force in this process.
struct Confinement {
  std::mutex mutex;
  std::string program;
  bool confined = false;
  std::vector<Root> roots;
  std::map<const RootGrant*, Root> grants;
};

Confinement& Shared() {
  static auto* const confinement = new Confinement();
  return *confinement;
}

// Unlike weakly_canonical, it also follows a link to nowhere, through which a write would create a
// file. Unset if there is no telling where the path leads.
std::optional<fs::path> FollowLinks(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error) return std::nullopt;
  std::deque<fs::path> left(absolute.begin(), absolute.end());
  fs::path real;
  for (int links = 0; !left.empty();) {
    const fs::path part = std::move(left.front());
    left.pop_front();
    if (part.empty() || part == ".") continue;
    real = part == ".." ? real.parent_path() : real / part;
    // Where this fails, so will any use of the result.
    if (!fs::is_symlink(real, error)) continue;
    const fs::path target = fs::read_symlink(real, error);
    if (error || ++links > kMaxLinks) return std::nullopt;
    left.insert(left.begin(), target.begin(), target.end());
    real = real.parent_path();
  }
  return real;
}

std::optional<std::string> Resolve(const std::string& path, FileAccess access) {
  if (IsObjectAddress(path)) return path;
  const fs::path name = fs::path(path).filename();
  if (access != FileAccess::kUnlink || name.empty() || name == "." || name == "..") {
    return FollowLinks(path);
  }
  const std::optional<fs::path> folder = FollowLinks(fs::path(path).replace_filename("."));
  return folder ? std::optional<std::string>(*folder / name) : std::nullopt;
}

absl::Status AddRoots(const std::vector<std::string>& paths, bool writable,
                      std::vector<Root>& roots) {
  for (const std::string& path : paths) {
    MUSTER_ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
    const std::optional<std::string> real = Resolve(absolute, FileAccess::kRead);
    if (!real) return Invalid(path, ": has too many levels of links");
    roots.push_back({*real, writable});
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status KeepToRoots(const Roots& roots) {
  std::vector<Root> all;
  MUSTER_RETURN_IF_ERROR(At("--data-root", AddRoots(roots.data, /*writable=*/false, all)));
  MUSTER_RETURN_IF_ERROR(At("--output-root", AddRoots(roots.output, /*writable=*/true, all)));
  const std::scoped_lock lock(Shared().mutex);
  Shared().program = roots.program;
  Shared().confined = roots.always_confined || !all.empty();
  Shared().roots = std::move(all);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Admit(const std::string& path, FileAccess access) {
  MUSTER_RETURN_IF_ERROR(CheckAddress(path));
  Confinement& shared = Shared();
  std::unique_lock lock(shared.mutex);
  if (!shared.confined) return path;
  std::vector<Root> roots = shared.roots;
  for (const auto& [grant, root] : shared.grants) roots.push_back(root);
  const std::string program = shared.program;
  lock.unlock();

  const bool reads = access == FileAccess::kRead;
  const std::optional<std::string> real = Resolve(path, access);
  if (real && std::ranges::any_of(roots, [&](const Root& root) {
        return (reads || root.writable) && IsBelow(*real, root.path);
      })) {
    return *real;
  }
  return Refused(path, ": does not lead below ",
                 reads ? "a --data-root or an --output-root" : "an --output-root", " of ", program);
}

RootGrant::RootGrant(const std::string& path, FileAccess access) {
  const std::optional<std::string> real = Resolve(path, FileAccess::kRead);
  const std::scoped_lock lock(Shared().mutex);
  if (real) Shared().grants[this] = {*real, access != FileAccess::kRead};
}

RootGrant::~RootGrant() {
  const std::scoped_lock lock(Shared().mutex);
  Shared().grants.erase(this);
}

}  // namespace muster
