#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/status.h>

#include "worker/data/table/temporary_file.h"

namespace muster {

// Keeps the chunks of a table's columns: in memory up to a budget, and the rest in an unnamed file.
// The first error stays in status(), and whatever was computed from the columns is then garbage.
class ChunkStore {
 public:
  ChunkStore(int64_t memory_bytes, int64_t columns);

  // How many values a chunk has. It is a power of two.
  int64_t chunk_size() const { return chunk_size_; }
  const absl::Status& status() const { return status_; }

  // Returns the address of a copy of `bytes`.
  int64_t Put(std::string_view bytes);
  // `size` is that of the bytes that were put. After an error, `bytes` is garbage.
  void Get(int64_t address, int64_t size, void* bytes);

 private:
  absl::Status AppendToFile(std::string_view bytes);

  int64_t memory_left_;
  int64_t chunk_size_;
  // Their addresses are -1, -2 and so on. The others are offsets in the file.
  std::vector<std::string> in_memory_;
  std::optional<TemporaryFile> file_;
  absl::Status status_;
};

}  // namespace muster
