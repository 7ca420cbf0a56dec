#include "common/files.h"

#include <algorithm>
#include <filesystem>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/arrow_status.h"
#include "common/status.h"
#include "common/storage/address.h"
#include "common/storage/disk_store.h"
#include "common/storage/object_store.h"
#include "common/storage/roots.h"

namespace muster {
namespace {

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

bool Exists(const std::string& path) { return Examine(path).value_or(FileFacts()).exists(); }

bool IsFolder(const std::string& path) { return Examine(path).value_or(FileFacts()).is_folder(); }

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(auto names, Call(&Store::List, FileAccess::kRead, path));
  std::ranges::sort(names);
  return names;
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
  return Call(&Store::Write, FileAccess::kWrite, path, produce);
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
