#pragma once

#include <cstddef>
#include <cstdint>

namespace muster {

// Copies pieces of a file from the page cache. For a row at a random place, that is several times
// faster than a page fault whose pages must be given back. Several threads may use it at once.
class RowReader {
 public:
  // Keeps a duplicate of the descriptor.
  explicit RowReader(int descriptor);
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  ~RowReader();

  // Valid until the thread's next call. Null if the caller must use its map instead.
  const uint8_t* Read(int64_t offset, size_t size) const;
  // -1 if the process has too many open files to keep one.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace muster
