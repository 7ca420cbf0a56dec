#include "common/storage/files.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <limits>

#include <absl/cleanup/cleanup.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/arrow_status.h"
#include "common/storage/roots.h"
#include "common/storage/store.h"

namespace muster {
namespace {

std::atomic<int> waiting_writes = 0;
std::atomic<int64_t> write_activity = 0;

// Adds `change` to `waiting_writes` until the result is destroyed.
auto CountWaiting(int change) {
  waiting_writes += change;
  ++write_activity;
  return absl::Cleanup([change] { waiting_writes -= change; });
}

// The one way to a store.
template <typename Result, typename... Parameters, typename... Arguments>
Result Call(Result (Store::*method)(const std::string&, Parameters...), FileAccess access,
            const std::string& path, const Arguments&... arguments) {
  MUSTER_ASSIGN_OR_RETURN(const std::string admitted, Admit(path, access));
  MUSTER_ASSIGN_OR_RETURN(Store* const store,
                          IsObjectAddress(path) ? At(path, Objects()) : &Disk());
  return (store->*method)(admitted, arguments...);
}

}  // namespace

std::string JoinPath(std::string_view folder, std::string_view name) {
  return absl::StrCat(folder, folder.ends_with('/') ? "" : "/", name);
}

bool IsWithin(const std::string& path, const std::string& folder) {
  std::error_code ignored;
  const auto real = [&](const std::string& text) {
    return JoinPath(
        IsObjectAddress(text) ? text : std::filesystem::weakly_canonical(text, ignored).string(),
        "");
  };
  return !path.empty() && real(path).starts_with(real(folder));
}

bool IsStoreFailure(const std::string& path, const absl::Status& status) {
  return IsObjectAddress(path) && absl::IsFailedPrecondition(status);
}

absl::StatusOr<FileFacts> Examine(const std::string& path) {
  return Call(&Store::Examine, FileAccess::kRead, path);
}

absl::StatusOr<FileVersion> VersionOf(const std::string& path) {
  return Call(&Store::Version, FileAccess::kRead, path);
}

absl::StatusOr<SizedVersion> SizedVersionOf(const std::string& path) {
  return Call(&Store::VersionAndSize, FileAccess::kRead, path);
}

bool Exists(const std::string& path) { return Examine(path).value_or(FileFacts()).exists(); }

bool IsFolder(const std::string& path) { return Examine(path).value_or(FileFacts()).is_folder(); }

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto names, Call(&Store::List, FileAccess::kRead, path));
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<std::vector<FolderEntry>> ExamineFolder(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto entries, Call(&Store::ListEntries, FileAccess::kRead, path));
  std::ranges::sort(entries, {}, &FolderEntry::name);
  return entries;
}

absl::Status CreateFolders(const std::string& path) {
  return Call(&Store::CreateFolders, FileAccess::kWrite, path);
}

absl::Status Remove(const std::string& path) {
  return Call(&Store::Remove, FileAccess::kUnlink, path);
}

absl::Status Move(const std::string& from, const std::string& to) {
  if (IsObjectAddress(from) != IsObjectAddress(to)) return Invalid(from, ": is in another store");
  MUSTER_ASSIGN_OR_RETURN(const std::string target, Admit(to, FileAccess::kUnlink));
  return Call(&Store::Move, FileAccess::kUnlink, from, target);
}

absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> OpenFile(const std::string& path) {
  return Call(&Store::Open, FileAccess::kRead, path);
}

absl::StatusOr<Store::File> OpenFileOfSize(const std::string& path, int64_t size,
                                           int64_t least_bytes) {
  return Call(&Store::OpenOfSize, FileAccess::kRead, path, size, least_bytes);
}

absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> MapFile(const std::string& path) {
  return Call(&Store::Map, FileAccess::kRead, path);
}

absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, OpenFile(path));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, At(path, FromArrow(file->GetSize())));
  if (size > max_bytes) return Invalid(path, ": has ", size, " bytes; the limit is ", max_bytes);
  MUSTER_ASSIGN_OR_RETURN(const auto content, At(path, FromArrow(file->ReadAt(0, size))));
  return content->ToString();
}

absl::Status StreamToFile(const std::string& path,
                          absl::FunctionRef<absl::Status(Append)> produce) {
  const auto writing = CountWaiting(1);
  const auto counted = [&](Append append) {
    // `produce` may wait for a peer that is stuck, which is no activity.
    const auto producing = CountWaiting(-1);
    return produce([&](std::string_view bytes) {
      const auto appending = CountWaiting(1);
      return append(bytes);
    });
  };
  return Call(&Store::Write, FileAccess::kWrite, path, Store::Produce(counted));
}

int64_t WriteActivity() { return waiting_writes > 0 ? ++write_activity : write_activity.load(); }

int64_t MaxFileBytes(const std::string& path) {
  // S3 takes 10,000 parts, and Arrow's have 10 MiB.
  constexpr int64_t kMaxObjectBytes = 10'000 * (int64_t{10} << 20);
  return IsObjectAddress(path) ? kMaxObjectBytes : std::numeric_limits<int64_t>::max();
}

absl::Status WriteFile(const std::string& path, std::string_view content) {
  return StreamToFile(path, [&](Append append) { return append(content); });
}

absl::Status AppendToFile(const std::string& path, std::string_view content) {
  return Call(&Store::Append, FileAccess::kWrite, path, content);
}

absl::Status SettleFile(const std::string& path) {
  return Call(&Store::Settle, FileAccess::kWrite, path);
}

absl::Status TruncateFile(const std::string& path, int64_t size) {
  return Call(&Store::Truncate, FileAccess::kWrite, path, size);
}

}  // namespace muster
