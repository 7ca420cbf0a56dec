#include "common/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include <arrow/buffer.h>
#include <arrow/filesystem/localfs.h>
#include <arrow/io/file.h>

#include "common/arrow_status.h"
#include "common/status.h"

namespace muster {
namespace {

using arrow::fs::FileType;

arrow::fs::FileSystem& Disk() {
  static auto* const disk = new arrow::fs::LocalFileSystem();
  return *disk;
}

FileType TypeOf(const std::string& path) {
  const auto info = Disk().GetFileInfo(path);
  return info.ok() ? info->type() : FileType::NotFound;
}

absl::Status RequireFile(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const auto info, At(path, FromArrow(Disk().GetFileInfo(path))));
  if (info.IsFile()) return absl::OkStatus();
  if (info.type() == FileType::NotFound) return absl::NotFoundError(path + ": no such file");
  return Invalid(path,
                 info.IsDirectory() ? ": is a folder, not a file" : ": is not a regular file");
}

// Arrow's local streams leave what they wrote in the page cache.
absl::Status Sync(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path);
  // EINVAL: this file system cannot sync this kind of file.
  const int error = fsync(descriptor) == 0 || errno == EINVAL ? 0 : errno;
  close(descriptor);
  return absl::ErrnoToStatus(error, path);
}

absl::Status SyncParent(const std::string& path) {
  return Sync(std::filesystem::absolute(path).parent_path());
}

absl::Status WriteAll(arrow::Result<std::shared_ptr<arrow::io::OutputStream>> opened,
                      absl::FunctionRef<absl::Status(Append)> produce) {
  MUSTER_ASSIGN_OR_RETURN(const auto stream, FromArrow(std::move(opened)));
  MUSTER_RETURN_IF_ERROR(
      produce([&](std::string_view piece) { return FromArrow(stream->Write(piece)); }));
  return FromArrow(stream->Close());
}

}  // namespace

std::string JoinPath(std::string_view folder, std::string_view name) {
  return absl::StrCat(folder, folder.ends_with('/') ? "" : "/", name);
}

bool IsWithin(const std::string& path, const std::string& folder) {
  std::error_code ignored;
  const auto real = [&](const std::string& text) {
    return JoinPath(std::filesystem::weakly_canonical(text, ignored).string(), "");
  };
  return !path.empty() && real(path).starts_with(real(folder));
}

bool Exists(const std::string& path) { return TypeOf(path) != FileType::NotFound; }

bool IsFolder(const std::string& path) { return TypeOf(path) == FileType::Directory; }

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  arrow::fs::FileSelector selector;
  selector.base_dir = path;
  selector.allow_not_found = true;
  MUSTER_ASSIGN_OR_RETURN(const auto entries, At(path, FromArrow(Disk().GetFileInfo(selector))));
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto& entry : entries) names.push_back(entry.base_name());
  std::ranges::sort(names);
  return names;
}

absl::Status CreateFolders(const std::string& path) {
  MUSTER_RETURN_IF_ERROR(FromArrow(Disk().CreateDir(path, /*recursive=*/true)));
  return SyncParent(path);
}

absl::Status Remove(const std::string& path) {
  if (!Exists(path)) return absl::OkStatus();
  return FromArrow(IsFolder(path) ? Disk().DeleteDir(path) : Disk().DeleteFile(path));
}

absl::Status Move(const std::string& from, const std::string& to) {
  MUSTER_RETURN_IF_ERROR(FromArrow(Disk().Move(from, to)));
  return SyncParent(to);
}

absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> OpenFile(const std::string& path) {
  MUSTER_RETURN_IF_ERROR(RequireFile(path));
  return FromArrow(Disk().OpenInputFile(path));
}

absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> MapFile(const std::string& path) {
  MUSTER_RETURN_IF_ERROR(RequireFile(path));
  return At(path, FromArrow(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ)));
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
  MUSTER_RETURN_IF_ERROR(At(path, WriteAll(Disk().OpenOutputStream(path), produce)));
  MUSTER_RETURN_IF_ERROR(Sync(path));
  return SyncParent(path);
}

absl::Status WriteFile(const std::string& path, std::string_view content) {
  return StreamToFile(path, [&](Append append) { return append(content); });
}

absl::Status AppendToFile(const std::string& path, std::string_view content) {
  return At(path, WriteAll(Disk().OpenAppendStream(path),
                           [&](Append append) { return append(content); }));
}

}  // namespace muster
