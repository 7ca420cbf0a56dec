// The safetensors format: an 8-byte length, a JSON header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace arrow {
class Buffer;
namespace io {
class RandomAccessFile;
}
}  // namespace arrow

namespace muster {

struct TensorInfo {
  std::string name;
  std::string dtype;  // "F32", "I64", ...
  std::vector<int64_t> shape;
  int64_t size_bytes = 0;
  int64_t offset = 0;  // From the start of the file. Unused when writing.
};

using TensorMetadata = std::map<std::string, std::string>;

// Formats a shape as "[3, 4]".
std::string ShapeText(std::span<const int64_t> shape);

// The format's own limit. Data files have a lower one.
inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;

// All that comes before the bytes of `tensors`, which must follow in this order.
std::string SafetensorsHeader(std::span<const TensorInfo> tensors, const TensorMetadata& metadata);

// An open safetensors file whose header is known to be consistent with its size.
class SafetensorsFile {
 public:
  // Tensors are read as views of a memory map, which may not be aligned to their type.
  static absl::StatusOr<SafetensorsFile> Map(const std::string& path);
  // Tensors are read into new buffers.
  static absl::StatusOr<SafetensorsFile> Open(const std::string& path);
  // Reads an open file that has no path. Errors call it `name`.
  static absl::StatusOr<SafetensorsFile> From(
      const std::string& name, std::shared_ptr<arrow::io::RandomAccessFile> file,
      int64_t max_header_bytes = kMaxSafetensorsHeaderBytes);

  const std::string& path() const { return path_; }
  // Returns the descriptor of the mapped file, or -1 without a map. It stays open as long as this
  // object lives. For an s3:// object, the mapped file is a local copy.
  int descriptor() const;
  // In file order.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  const TensorMetadata& metadata() const { return metadata_; }

  // The error lists the names that the file does hold.
  absl::StatusOr<TensorInfo> Find(std::string_view name) const;
  // The buffer stays valid after this object is gone.
  absl::StatusOr<std::shared_ptr<arrow::Buffer>> Read(const TensorInfo& tensor) const;
  absl::StatusOr<std::shared_ptr<arrow::Buffer>> Read(const TensorInfo& tensor, int64_t offset,
                                                      int64_t size) const;

 private:
  absl::Status ReadHeader(int64_t max_bytes);

  std::string path_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::vector<TensorInfo> tensors_;
  TensorMetadata metadata_;
};

}  // namespace muster
