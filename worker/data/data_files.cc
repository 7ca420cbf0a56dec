#include "worker/data/data_files.h"

#include <absl/crc/crc32c.h>

namespace muster {

// Of each row's fields in turn.
uint32_t DataFiles::Checksum(const Examples& examples, const RowList& /*rows*/) const {
  // Without a row, no file bounds the shapes.
  if (examples.rows() == 0) return 0;
  std::vector<std::vector<char>> buffers;
  buffers.reserve(examples.fields().size());
  for (const Field& field : examples.fields()) {
    size_t bytes = field.integer ? sizeof(int64_t) : sizeof(float);
    for (const int64_t size : field.shape) bytes *= size;
    buffers.emplace_back(bytes);
  }
  absl::crc32c_t crc{0};
  for (int64_t row = 0; row < examples.rows(); ++row) {
    for (size_t field = 0; field < buffers.size(); ++field) {
      examples.Gather(field, {&row, 1}, buffers[field].data());
      crc = absl::ExtendCrc32c(crc, BytesOf(buffers[field]));
    }
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace muster
