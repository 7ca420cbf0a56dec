#pragma once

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

  // Call after reading `bytes` of `file`, a whole read-only map that stays while this is in use.
  void Charge(std::span<const uint8_t> file, std::span<const uint8_t> bytes);

 private:
  absl::Mutex mutex_;
  // The start and size of each block that may be resident.
  absl::flat_hash_map<const uint8_t*, size_t> blocks_ ABSL_GUARDED_BY(mutex_);
  size_t charged_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace muster
