// The offsets are those of PKWARE's APPNOTE.TXT, sections 4.3.12 to 4.3.16.
#include "worker/model/archive/zip_checksums.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include "common/base/status.h"
#include "common/storage/arrow_status.h"

namespace muster {
namespace {

constexpr uint64_t kMaxDirectoryBytes = 256 << 20;

// 0 if the field lies outside `bytes`.
template <typename Number>
Number FieldAt(std::string_view bytes, size_t offset) {
  Number value = 0;
  if (offset + sizeof(value) <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof(value));
  return value;
}

absl::Status Damaged() { return Invalid("its zip directory is damaged; export or copy it again"); }

absl::StatusOr<std::string> ReadDirectory(arrow::io::RandomAccessFile& file) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t file_size, FromArrow(file.GetSize()));
  const auto read = [&](uint64_t offset, uint64_t size) -> absl::StatusOr<std::string> {
    if (size > kMaxDirectoryBytes || std::cmp_greater(offset, file_size)) return Damaged();
    MUSTER_ASSIGN_OR_RETURN(const auto bytes, FromArrow(file.ReadAt(static_cast<int64_t>(offset),
                                                                    static_cast<int64_t>(size))));
    return bytes->ToString();
  };
  // The end record is followed only by a comment of up to 64 KiB.
  const int64_t tail_size = std::min<int64_t>(file_size, 65 << 10);
  MUSTER_ASSIGN_OR_RETURN(const std::string tail, read(file_size - tail_size, tail_size));
  constexpr size_t kEndBytes = 22;
  if (tail.size() < kEndBytes) return Damaged();
  const size_t end = tail.rfind("PK\5\6", tail.size() - kEndBytes);
  if (end == std::string::npos) return Damaged();
  constexpr size_t kLocatorBytes = 20;
  if (end < kLocatorBytes || tail.compare(end - kLocatorBytes, 4, "PK\6\7") != 0) {
    return read(FieldAt<uint32_t>(tail, end + 16), FieldAt<uint32_t>(tail, end + 12));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string end64,
                          read(FieldAt<uint64_t>(tail, end - kLocatorBytes + 8), 56));
  return read(FieldAt<uint64_t>(end64, 48), FieldAt<uint64_t>(end64, 40));
}

}  // namespace

absl::StatusOr<ZipChecksums> ZipChecksums::Read(arrow::io::RandomAccessFile& file) {
  MUSTER_ASSIGN_OR_RETURN(const std::string directory, ReadDirectory(file));
  ZipChecksums result;
  for (std::string_view rest = directory; rest.starts_with("PK\1\2");) {
    constexpr size_t kFixedBytes = 46;
    const size_t name_size = FieldAt<uint16_t>(rest, 28);
    const size_t size =
        kFixedBytes + name_size + FieldAt<uint16_t>(rest, 30) + FieldAt<uint16_t>(rest, 32);
    if (size > rest.size()) return Damaged();
    const std::string_view name = rest.substr(kFixedBytes, name_size);
    result.checksums_.emplace(name.substr(name.find('/') + 1), FieldAt<uint32_t>(rest, 16));
    rest.remove_prefix(size);
  }
  if (result.checksums_.empty()) return Damaged();
  return result;
}

absl::Status ZipChecksums::Verify(const std::string& record, std::string_view bytes) const {
  const auto found = checksums_.find(record);
  // torch.serialization.set_crc32_options(False) leaves zeros.
  if (found == checksums_.end() || found->second == 0) return absl::OkStatus();
  if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) == found->second) {
    return absl::OkStatus();
  }
  return Invalid("its checksum is wrong; export or copy the file again");
}

}  // namespace muster
