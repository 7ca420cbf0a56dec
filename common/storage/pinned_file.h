// Reading a file in small parts for as long as a job runs, without a copy of it. These calls keep
// to the roots, as those of common/storage/files.h do.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

namespace arrow::io {
class RandomAccessFile;
}

namespace muster {

// One version of a file. Its methods may be called from several threads at once.
class RangeSource {
 public:
  virtual ~RangeSource() = default;

  // Returns exactly these bytes of that version. UNAVAILABLE means that the store has failed, and
  // any other error that the version is gone.
  virtual absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const = 0;
};

// The version of a file that was there when it was pinned. It holds no connection or descriptor.
class PinnedFile final : public RangeSource {
 public:
  static absl::StatusOr<std::shared_ptr<const PinnedFile>> Pin(const std::string& path);
  PinnedFile(std::string path, std::string tag, int64_t size);

  const std::string& path() const { return path_; }
  // As in FileVersion.
  const std::string& tag() const { return tag_; }
  int64_t size() const { return size_; }

  // Takes two requests, since Arrow cannot ask for a range of one version: it reads, and then
  // makes sure that the file is still the same.
  absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const override;
  // For a header. The result reads at least `least_bytes` at a time, and checks no version.
  absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> Open(int64_t least_bytes) const;

 private:
  absl::Status CheckVersion() const;

  std::string path_;
  std::string tag_;
  int64_t size_;
};

}  // namespace muster
