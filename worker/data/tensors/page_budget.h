#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/base/thread_annotations.h>
#include <absl/container/flat_hash_map.h>
#include <absl/synchronization/mutex.h>

namespace muster {

// Keeps the resident part of mapped files small. The pages that it gives back stay in the page
// cache while there is room. May be called from several threads at once.
class PageBudget {
 public:
  static constexpr size_t kBytes = size_t{64} << 20;
  // Reading one byte can map a whole large folio, but never more than one page table covers.
  static constexpr size_t kBlockBytes = size_t{2} << 20;

  // Whether `bytes` start soon after those of the last call, so that a page fault serves many.
  bool Continues(std::span<const uint8_t> bytes);

  // Call after reading `bytes` of `file`, a whole read-only map that stays while this is in use.
  void Charge(std::span<const uint8_t> file, std::span<const uint8_t> bytes);

 private:
  std::atomic<uintptr_t> last_end_ = 0;
  absl::Mutex mutex_;
  // The start and size of each block that may be resident.
  absl::flat_hash_map<const uint8_t*, size_t> blocks_ ABSL_GUARDED_BY(mutex_);
  size_t charged_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace muster
