// Files by absolute path or s3:// address, through Arrow's file systems. Each call keeps to the
// roots of common/storage/roots.h, and every error names its path.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace arrow::io {
class RandomAccessFile;
}

namespace muster {

struct FileFacts {
  enum Kind : uint8_t { kMissing, kFile, kFolder, kOther };

  bool exists() const { return kind != kMissing; }
  bool is_folder() const { return kind == kFolder; }

  Kind kind = kMissing;
  int64_t size = 0;
  // By the clock of whoever keeps the file.
  absl::Time modified;
};

struct FileVersion {
  // Changes whenever the file is written to or replaced.
  std::string tag;
  absl::Time modified;
};

std::string JoinPath(std::string_view folder, std::string_view name);
// Whether `path` is `folder` or lies below it, after following links.
bool IsWithin(const std::string& path, const std::string& folder);
// Whether an error at `path` means that the object store failed, and says nothing about the file.
bool IsStoreFailure(const std::string& path, const absl::Status& status);

absl::StatusOr<FileFacts> Examine(const std::string& path);
absl::StatusOr<FileVersion> VersionOf(const std::string& path);
// These are also false after an error, so nothing may be removed or passed over on their word.
bool Exists(const std::string& path);
bool IsFolder(const std::string& path);
// The names in a folder, sorted. A missing folder has none.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path);
struct FolderEntry {
  std::string name;
  FileFacts facts;
};

// Like ListFolder, with what Examine would say of each. An object store takes no more requests.
absl::StatusOr<std::vector<FolderEntry>> ExamineFolder(const std::string& path);

// In an object store, a folder exists only once it holds a file.
absl::Status CreateFolders(const std::string& path);
// Removes a file, or a folder with all that it holds. A missing path is no error.
absl::Status Remove(const std::string& path);
// Moves a file within one kind of store. `to` appears whole; an error may leave both.
absl::Status Move(const std::string& from, const std::string& to);

// Refuses what is not a regular file, so that a pipe cannot block the caller.
absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> OpenFile(const std::string& path);
// Like OpenFile, but reads return views of a memory map. An object is first copied to $TMPDIR.
absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> MapFile(const std::string& path);
absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes);

using Append = absl::FunctionRef<absl::Status(std::string_view)>;

// Writes what `produce` appends, and returns once that is on disk. An object appears only then.
absl::Status StreamToFile(const std::string& path, absl::FunctionRef<absl::Status(Append)> produce);
absl::Status WriteFile(const std::string& path, std::string_view content);
// Rises with each write, and with each call while a write waits for its store. So two equal values
// mean that this process wrote nothing in between, however slowly.
int64_t WriteActivity();
// The size of the largest file that can be written at `path`.
int64_t MaxFileBytes(const std::string& path);

// Readers of a large object may lack its latest appends until SettleFile; see tail.h.
absl::Status AppendToFile(const std::string& path, std::string_view content);
absl::Status SettleFile(const std::string& path);
absl::Status TruncateFile(const std::string& path, int64_t size);

}  // namespace muster
