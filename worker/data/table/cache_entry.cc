#include "worker/data/table/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>
#include <vector>

#include <absl/crc/crc32c.h>
#include <absl/log/absl_log.h>

#include "common/base/status.h"
#include "worker/data/table/temporary_file.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr auto kLongestUnused = std::chrono::days(7);
constexpr size_t kCrcDigits = 8;

std::string CrcText(std::string_view bytes) {
  return absl::StrCat(
      absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), absl::kZeroPad8));
}

absl::Status MakePrivateFolder(const fs::path& path) {
  struct stat facts{};
  if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(path.c_str(), &facts) != 0) {
    return absl::ErrnoToStatus(errno, path.string());
  }
  const bool is_private = facts.st_uid == geteuid() && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  if (S_ISDIR(facts.st_mode) && is_private) return absl::OkStatus();
  return Refused(path.string(), ": is not a folder that only this user can use; remove it");
}

int OpenFolder(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool IsStillAt(int descriptor, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

// Others change the cache meanwhile, so an error only ends the list.
std::vector<fs::path> PathsIn(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != std::default_sentinel;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

uintmax_t BytesInFolder(const fs::path& folder) {
  uintmax_t bytes = 0;
  for (const fs::path& file : PathsIn(folder)) {
    std::error_code error;
    if (const uintmax_t size = fs::file_size(file, error); !error) bytes += size;
  }
  return bytes;
}

// Jobs that train on the entry have its files open, and are not disturbed.
bool RemoveUnlessLocked(const fs::path& folder) {
  const int descriptor = OpenFolder(folder);
  if (descriptor < 0) return false;
  const bool is_free = flock(descriptor, LOCK_EX | LOCK_NB) == 0 && IsStillAt(descriptor, folder);
  std::error_code error;
  if (is_free) fs::remove_all(folder, error);
  close(descriptor);
  return is_free && !error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CacheEntry>> CacheEntry::Lock(const std::string& key) {
  MUSTER_ASSIGN_OR_RETURN(const std::string temporary, TemporaryRoot());
  const fs::path cache = absl::StrCat(temporary, "/muster-tables-", geteuid());
  const fs::path folder = cache / CrcText(key);
  // The folder may be evicted before the lock is granted.
  while (true) {
    MUSTER_RETURN_IF_ERROR(MakePrivateFolder(cache));
    MUSTER_RETURN_IF_ERROR(MakePrivateFolder(folder));
    const int descriptor = OpenFolder(folder);
    if (descriptor < 0) return absl::ErrnoToStatus(errno, folder.string());
    auto entry = std::make_unique<CacheEntry>(key, folder, descriptor);
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
      ABSL_LOG(INFO) << "waiting for another process to encode the table into " << folder.string();
      if (TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX)) != 0) {
        return absl::ErrnoToStatus(errno, folder.string());
      }
    }
    if (!IsStillAt(descriptor, folder)) continue;
    // Eviction goes by the folder's time.
    futimens(descriptor, nullptr);
    return entry;
  }
}

CacheEntry::CacheEntry(std::string key, fs::path folder, int descriptor)
    : key_(std::move(key)), folder_(std::move(folder)), descriptor_(descriptor) {}

CacheEntry::~CacheEntry() { close(descriptor_); }

std::string CacheEntry::RecordPath(std::string_view name) const { return folder_ / CrcText(name); }

std::string CacheEntry::AttachmentPath(std::string_view name) const {
  return RecordPath(name) + ".rows";
}

// File names are short checksums, which may collide, so a record starts with all that it is for.
std::string CacheEntry::Heading(std::string_view name) const {
  return absl::StrCat(key_.size(), " ", name.size(), " ", key_, name);
}

std::optional<std::string> CacheEntry::Read(std::string_view name) const {
  const absl::StatusOr<TemporaryFile> file = TemporaryFile::Open(RecordPath(name));
  if (!file.ok() || std::cmp_less(file->size(), kCrcDigits)) return std::nullopt;
  std::string bytes(file->size(), '\0');
  if (!file->ReadAt(0, file->size(), bytes.data()).ok()) return std::nullopt;
  const std::string_view content = std::string_view(bytes).substr(kCrcDigits);
  const std::string heading = Heading(name);
  if (!bytes.starts_with(CrcText(content)) || !content.starts_with(heading)) return std::nullopt;
  return std::string(content.substr(heading.size()));
}

absl::Status CacheEntry::Write(std::string_view name, std::string_view record) const {
  const std::string content = absl::StrCat(Heading(name), record);
  MUSTER_ASSIGN_OR_RETURN(TemporaryFile file, TemporaryFile::Create(RecordPath(name)));
  return file.Append(CrcText(content) + content);
}

void CacheEntry::Evict(int64_t bytes) const {
  struct Other {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path folder;
  };
  std::vector<Other> others;
  uintmax_t held = 0;
  std::error_code error;
  for (const fs::path& folder : PathsIn(folder_.parent_path())) {
    const fs::file_time_type used = fs::last_write_time(folder, error);
    if (error || folder == folder_) continue;
    others.push_back({used, BytesInFolder(folder), folder});
    held += others.back().bytes;
  }
  std::ranges::sort(others, {}, &Other::used);
  // A table that cannot fit in any case is no reason to remove the others.
  const bool can_fit = std::cmp_less_equal(bytes, fs::space(folder_, error).available + held);
  for (const Other& other : others) {
    const uintmax_t free = fs::space(folder_, error).available;
    const bool is_old = other.used < fs::file_time_type::clock::now() - kLongestUnused;
    const bool is_in_the_way = can_fit && std::cmp_less(free, bytes);
    if (error || !(is_old || is_in_the_way || held > (free + held) / 4)) return;
    if (RemoveUnlessLocked(other.folder)) held -= other.bytes;
  }
}

}  // namespace muster
