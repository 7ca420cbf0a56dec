#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include <absl/status/status.h>
#include <arrow/io/type_fwd.h>

namespace muster {

// Writes a new file past the page cache, where the file system allows that. Filling the cache with
// a checkpoint would take the cores and the memory that training needs.
class UncachedWriter {
 public:
  static constexpr size_t kBlockBytes = 4 << 20;

  explicit UncachedWriter(std::shared_ptr<arrow::io::FileOutputStream> file);

  absl::Status Write(std::string_view bytes);
  // What is left of the last block goes through the cache, and so does a file below one block.
  absl::Status Close();

 private:
  // Direct writes must start and end at a multiple of the device's block size, in memory too.
  struct alignas(4096) Block {
    char bytes[kBlockBytes];  // NOLINT(modernize-avoid-c-arrays): it must stay uninitialized.
  };

  absl::Status Flush();

  std::shared_ptr<arrow::io::FileOutputStream> file_;
  std::unique_ptr<Block> block_ = std::make_unique_for_overwrite<Block>();
  size_t filled_ = 0;
};

}  // namespace muster
