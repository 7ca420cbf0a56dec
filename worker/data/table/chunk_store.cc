#include "worker/data/table/chunk_store.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/base/status.h"

namespace muster {
namespace {

// Each column keeps two chunks in memory, so a wide table gets small ones.
constexpr uint64_t kValuesInAllColumns = 4 << 20;
constexpr uint64_t kSmallestChunk = 256;
constexpr uint64_t kLargestChunk = 16 << 10;

}  // namespace

ChunkStore::ChunkStore(int64_t memory_bytes, int64_t columns)
    : memory_left_(memory_bytes),
      chunk_size_(static_cast<int64_t>(std::bit_floor(
          std::clamp<uint64_t>(kValuesInAllColumns / columns, kSmallestChunk, kLargestChunk)))) {}

int64_t ChunkStore::Put(std::string_view bytes) {
  if (std::ssize(bytes) <= memory_left_) {
    memory_left_ -= std::ssize(bytes);
    in_memory_.emplace_back(bytes);
    return -std::ssize(in_memory_);
  }
  const int64_t address = file_ ? file_->size() : 0;
  if (status_.ok()) status_ = AppendToFile(bytes);
  return address;
}

absl::Status ChunkStore::AppendToFile(std::string_view bytes) {
  if (!file_) {
    MUSTER_ASSIGN_OR_RETURN(file_, TemporaryFile::CreateUnnamed());
  }
  return file_->Append(bytes);
}

void ChunkStore::Get(int64_t address, int64_t size, void* bytes) {
  if (address < 0) {
    std::memcpy(bytes, in_memory_[-address - 1].data(), size);
  } else if (status_.ok() && file_) {
    status_ = file_->ReadAt(address, size, bytes);
  }
}

}  // namespace muster
