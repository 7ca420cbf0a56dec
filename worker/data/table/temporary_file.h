#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace arrow {
class Buffer;
namespace io {
class FileOutputStream;
class ReadableFile;
}  // namespace io
}  // namespace arrow

namespace muster {

// Returns $TMPDIR, or the system's default.
absl::StatusOr<std::string> TemporaryRoot();
// Refuses a table that needs more `bytes` than $TMPDIR has free. The error has no place.
absl::Status CheckTemporarySpace(int64_t bytes);

// A file in $TMPDIR that holds a part of a table. It is the program's own, so no roots apply.
class TemporaryFile {
 public:
  // The file has no name, so its space is freed however the process ends.
  static absl::StatusOr<TemporaryFile> CreateUnnamed();
  // Replaces the file at `path`. Whoever has that one open can go on reading it.
  static absl::StatusOr<TemporaryFile> Create(const std::string& path);
  // The result cannot be appended to.
  static absl::StatusOr<TemporaryFile> Open(const std::string& path);

  int64_t size() const { return size_; }
  absl::Status Append(std::string_view bytes);
  absl::Status ReadAt(int64_t offset, int64_t size, void* bytes) const;
  // Has the kernel start to read these bytes from the disk, and does not wait for that.
  void WillNeed(int64_t offset, int64_t size) const;

  // The file must not be empty. The result may outlive this object.
  absl::StatusOr<std::shared_ptr<arrow::Buffer>> Map() const;

 private:
  // Takes over `descriptor`. If that is negative, errno says why.
  static absl::StatusOr<TemporaryFile> Adopt(int descriptor, const std::string& place);

  std::string place_;
  std::shared_ptr<arrow::io::FileOutputStream> writer_;
  std::shared_ptr<arrow::io::ReadableFile> reader_;
  int64_t size_ = 0;
};

}  // namespace muster
