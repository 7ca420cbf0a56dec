#include "worker/data/checksum.h"

#include <algorithm>
#include <numeric>

#include <absl/crc/crc32c.h>

#include "common/base/status.h"

namespace muster {
namespace {

// Small enough to stay in the cache.
constexpr size_t kBlockBytes = 256 << 10;

size_t RowBytes(const Field& field) {
  size_t bytes = field.integer ? sizeof(int64_t) : sizeof(float);
  for (const int64_t size : field.shape) bytes *= size;
  return bytes;
}

}  // namespace

absl::StatusOr<uint32_t> ChecksumRows(
    const Dataset& examples, absl::FunctionRef<absl::Status(std::span<const int64_t>)> check) {
  std::vector<size_t> sizes(examples.fields().size());
  std::ranges::transform(examples.fields(), sizes.begin(), RowBytes);
  const auto most =
      static_cast<int64_t>(kBlockBytes / std::reduce(sizes.begin(), sizes.end(), size_t{1}) + 1);
  std::vector<std::vector<char>> blocks(sizes.size());
  std::vector<int64_t> rows;
  absl::crc32c_t crc{0};
  for (int64_t first = 0; first < examples.rows(); first += most) {
    rows.resize(std::min(most, examples.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    MUSTER_RETURN_IF_ERROR(check(rows));
    for (size_t field = 0; field < sizes.size(); ++field) {
      blocks[field].resize(rows.size() * sizes[field]);
      examples.Gather(field, rows, blocks[field].data());
    }
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t field = 0; field < sizes.size(); ++field) {
        crc = absl::ExtendCrc32c(crc,
                                 BytesOf(blocks[field]).substr(row * sizes[field], sizes[field]));
      }
    }
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace muster
