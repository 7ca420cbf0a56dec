#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include <arrow/filesystem/localfs.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>

#include "common/base/status.h"
#include "common/base/storage_address.h"
#include "common/storage/arrow_status.h"
#include "common/storage/hard_link.h"
#include "common/storage/roots.h"
#include "common/storage/store.h"
#include "common/storage/uncached_writer.h"

namespace muster {
namespace {

absl::Status FromSystem(const std::string& path, const std::error_code& error) {
  return error ? Refused(path, ": ", error.message()) : absl::OkStatus();
}

// What was written may still be in the page cache, or in the device's.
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

absl::Status WriteAll(const std::string& path, Store::Produce produce) {
  MUSTER_ASSIGN_OR_RETURN(auto file, FromArrow(arrow::io::FileOutputStream::Open(path)));
  UncachedWriter writer(std::move(file));
  MUSTER_RETURN_IF_ERROR(produce([&](std::string_view piece) { return writer.Write(piece); }));
  return writer.Close();
}

// The Store for local and mounted file systems.
class DiskStore final : public Store {
 public:
  absl::StatusOr<FileFacts> Examine(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const auto info, At(path, FromArrow(files_.GetFileInfo(path))));
    return FactsOf(info);
  }

  absl::StatusOr<FileVersion> Version(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, ExamineFile(*this, path));
    return FileVersion{absl::StrCat(facts.size, " ", absl::ToUnixNanos(facts.modified)),
                       facts.modified};
  }

  // Arrow's listing follows links and omits those to nowhere, and so tells what is outside a root.
  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    std::vector<std::string> names;
    std::error_code error;
    std::filesystem::directory_iterator entry(path, error);
    if (error) {
      MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(path));
      if (!facts.exists()) return names;
    }
    for (; !error && entry != std::default_sentinel; entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    MUSTER_RETURN_IF_ERROR(FromSystem(path, error));
    return names;
  }

  absl::StatusOr<std::vector<FolderEntry>> ListEntries(const std::string& path) override {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, List(path));
    std::vector<FolderEntry> entries;
    for (const std::string& name : names) {
      MUSTER_ASSIGN_OR_RETURN(const FileFacts facts, Examine(JoinPath(path, name)));
      entries.push_back({name, facts});
    }
    return entries;
  }

  absl::Status CreateFolders(const std::string& path) override {
    MUSTER_RETURN_IF_ERROR(FromArrow(files_.CreateDir(path, /*recursive=*/true)));
    return SyncParent(path);
  }

  absl::Status Remove(const std::string& path) override {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return error == std::errc::not_a_directory ? absl::OkStatus() : FromSystem(path, error);
  }

  absl::Status Move(const std::string& from, const std::string& to) override {
    MUSTER_RETURN_IF_ERROR(FromArrow(files_.Move(from, to)));
    return SyncParent(to);
  }

  absl::StatusOr<File> Open(const std::string& path) override {
    MUSTER_RETURN_IF_ERROR(ExamineFile(*this, path).status());
    return FromArrow(files_.OpenInputFile(path));
  }

  absl::StatusOr<File> Map(const std::string& path) override {
    MUSTER_RETURN_IF_ERROR(ExamineFile(*this, path).status());
    return At(path, FromArrow(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ)));
  }

  absl::Status Write(const std::string& path, Produce produce) override {
    MUSTER_RETURN_IF_ERROR(At(path, WriteAll(path, produce)));
    MUSTER_RETURN_IF_ERROR(Sync(path));
    return SyncParent(path);
  }

  absl::Status Append(const std::string& path, std::string_view content) override {
    MUSTER_ASSIGN_OR_RETURN(const auto stream, At(path, FromArrow(files_.OpenAppendStream(path))));
    MUSTER_RETURN_IF_ERROR(At(path, FromArrow(stream->Write(content))));
    return At(path, FromArrow(stream->Close()));
  }

  absl::Status Settle(const std::string& /*path*/) override { return absl::OkStatus(); }

  absl::Status Truncate(const std::string& path, int64_t size) override {
    std::error_code error;
    std::filesystem::resize_file(path, size, error);
    return FromSystem(path, error);
  }

 private:
  // Arrow's own allocator would keep what a large tensor has needed, beyond the reach of the rest.
  arrow::fs::LocalFileSystem files_{arrow::io::IOContext(arrow::system_memory_pool())};
};

}  // namespace

absl::Status HardLink(const std::string& file, const std::string& name) {
  if (IsObjectAddress(file) || IsObjectAddress(name)) return Invalid(name, ": cannot be a link");
  // The new name can be written to, so the file must be one that may be.
  MUSTER_ASSIGN_OR_RETURN(const std::string from, Admit(file, FileAccess::kWrite));
  MUSTER_ASSIGN_OR_RETURN(const std::string to, Admit(name, FileAccess::kUnlink));
  std::error_code error;
  std::filesystem::create_hard_link(from, to, error);
  MUSTER_RETURN_IF_ERROR(FromSystem(name, error));
  return SyncParent(to);
}

Store& Disk() {
  static auto* const disk = new DiskStore();
  return *disk;
}

}  // namespace muster
