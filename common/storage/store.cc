#include "common/storage/store.h"

#include <algorithm>

#include <arrow/buffer.h>
#include <arrow/filesystem/filesystem.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"

namespace muster {

absl::StatusOr<SizedVersion> Store::VersionAndSize(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const FileVersion version, Version(path));
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
  return SizedVersion{version, facts.size};
}

FileFacts FactsOf(const arrow::fs::FileInfo& info) {
  if (info.type() == arrow::fs::FileType::NotFound) return {};
  if (!info.IsFile()) return {.kind = info.IsDirectory() ? FileFacts::kFolder : FileFacts::kOther};
  return {FileFacts::kFile, info.size(),
          absl::FromUnixNanos(info.mtime().time_since_epoch().count())};
}

absl::StatusOr<FileFacts> ExamineFile(Store& store, const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, store.Examine(path));
  if (facts.kind == FileFacts::kFile) return facts;
  if (!facts.exists()) return absl::NotFoundError(path + ": no such file");
  return Invalid(path, facts.is_folder() ? ": is a folder, not a file" : ": is not a regular file");
}

absl::Status CopyBytes(arrow::io::RandomAccessFile& file, int64_t size, Store::Sink sink) {
  constexpr int64_t kBlockBytes = 16 << 20;
  for (int64_t offset = 0; offset < size; offset += kBlockBytes) {
    const int64_t wanted = std::min(kBlockBytes, size - offset);
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, FromArrow(file.ReadAt(offset, wanted)));
    if (bytes->size() != wanted) return absl::DataLossError("shrank while it was read");
    MUSTER_RETURN_IF_ERROR(sink(std::string_view(*bytes)));
  }
  return absl::OkStatus();
}

}  // namespace muster
