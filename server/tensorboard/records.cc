#include "server/tensorboard/records.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include <absl/crc/crc32c.h>

namespace muster {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kHeaderBytes = sizeof(uint64_t) + sizeof(uint32_t);
constexpr size_t kFrameBytes = kHeaderBytes + sizeof(uint32_t);

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string WithChecksum(std::string_view bytes) {
  // The format masks each checksum in this way.
  const uint32_t masked =
      std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xa282ead8U;
  return std::string(bytes) + BytesOf(masked);
}

}  // namespace

std::string FrameRecord(std::string_view record) {
  return WithChecksum(BytesOf<uint64_t>(record.size())) + WithChecksum(record);
}

std::optional<std::string_view> TakeRecord(std::string_view& bytes) {
  if (bytes.size() < kFrameBytes) return std::nullopt;
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof(length));
  const std::string_view record = bytes.substr(kHeaderBytes, length);
  if (!bytes.starts_with(FrameRecord(record))) return std::nullopt;
  bytes.remove_prefix(kFrameBytes + length);
  return record;
}

}  // namespace muster
