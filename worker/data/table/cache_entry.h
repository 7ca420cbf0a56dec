#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace muster {

// One table's folder in the cache, $TMPDIR/muster-tables-UID, which outlives jobs and processes.
// While this object lives, nobody else can use or evict the folder. Nothing is synced to disk, so
// a reader must check what it finds.
class CacheEntry {
 public:
  // Waits for whoever holds the entry. Fails if others could have written to the cache.
  static absl::StatusOr<std::unique_ptr<CacheEntry>> Lock(const std::string& key);
  CacheEntry(std::string key, std::filesystem::path folder, int descriptor);
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;
  ~CacheEntry();

  // Returns a record only if it is whole, and was written under the same key and name.
  std::optional<std::string> Read(std::string_view name) const;
  absl::Status Write(std::string_view name, std::string_view record) const;
  // The path for a large file that goes with a record. It must be written before the record.
  std::string AttachmentPath(std::string_view name) const;

  // Removes other entries, the least recently used first, until `bytes` are free, none has been
  // unused for a week, and the rest take at most a quarter of the space that they could.
  void Evict(int64_t bytes) const;

 private:
  std::string RecordPath(std::string_view name) const;
  std::string Heading(std::string_view name) const;

  std::string key_;
  std::filesystem::path folder_;
  int descriptor_;
};

}  // namespace muster
