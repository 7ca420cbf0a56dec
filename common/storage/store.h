#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <arrow/filesystem/type_fwd.h>
#include <arrow/io/type_fwd.h>

#include "common/storage/files.h"

namespace muster {

struct SizedVersion {
  FileVersion version;
  int64_t size = 0;
};

// One kind of place for files. common/storage/files.h has the contracts, and files.cc is the only
// way here.
class Store {
 public:
  using File = std::shared_ptr<arrow::io::RandomAccessFile>;
  using Sink = absl::FunctionRef<absl::Status(std::string_view)>;
  using Produce = absl::FunctionRef<absl::Status(Sink)>;

  virtual ~Store() = default;

  virtual absl::StatusOr<FileFacts> Examine(const std::string& path) = 0;
  virtual absl::StatusOr<FileVersion> Version(const std::string& path) = 0;
  // In any order.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& path) = 0;
  virtual absl::StatusOr<std::vector<FolderEntry>> ListEntries(const std::string& path) = 0;
  virtual absl::Status CreateFolders(const std::string& path) = 0;
  virtual absl::Status Remove(const std::string& path) = 0;
  virtual absl::Status Move(const std::string& from, const std::string& to) = 0;
  virtual absl::StatusOr<File> Open(const std::string& path) = 0;
  virtual absl::StatusOr<File> Map(const std::string& path) = 0;
  virtual absl::Status Write(const std::string& path, Produce produce) = 0;
  virtual absl::Status Append(const std::string& path, std::string_view content) = 0;
  virtual absl::Status Settle(const std::string& path) = 0;
  virtual absl::Status Truncate(const std::string& path, int64_t size) = 0;

  // These two serve PinnedFile. A store overrides them if it can save requests.
  virtual absl::StatusOr<SizedVersion> VersionAndSize(const std::string& path);
  // Opens a file whose size is known. A read fetches `least_bytes`, or as many as it asks for.
  virtual absl::StatusOr<File> OpenOfSize(const std::string& path, int64_t /*size*/,
                                          int64_t /*least_bytes*/) {
    return Open(path);
  }
};

// These call Store::VersionAndSize and Store::OpenOfSize, and keep to the roots.
absl::StatusOr<SizedVersion> SizedVersionOf(const std::string& path);
absl::StatusOr<Store::File> OpenFileOfSize(const std::string& path, int64_t size,
                                           int64_t least_bytes);

// Returns the store for local and mounted file systems.
Store& Disk();

// Returns the store for s3:// addresses. An object appears whole or not at all, and a folder exists
// while it holds one. The first call sets the client up.
absl::StatusOr<Store*> Objects();

FileFacts FactsOf(const arrow::fs::FileInfo& info);

// Like Store::Examine, but refuses all that is not a regular file.
absl::StatusOr<FileFacts> ExamineFile(Store& store, const std::string& path);
// Hands `sink` the file's first `size` bytes, a few megabytes at a time.
absl::Status CopyBytes(arrow::io::RandomAccessFile& file, int64_t size, Store::Sink sink);

}  // namespace muster
