#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <arrow/io/type_fwd.h>

namespace muster {

// The CRC-32s in a zip file's directory, which LibTorch's reader neither checks nor shows.
class ZipChecksums {
 public:
  static absl::StatusOr<ZipChecksums> Read(arrow::io::RandomAccessFile& file);

  // `record` is named as LibTorch names it, without the archive's own folder.
  absl::Status Verify(const std::string& record, std::string_view bytes) const;

 private:
  std::map<std::string, uint32_t> checksums_;
};

}  // namespace muster
