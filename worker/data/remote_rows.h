#pragma once

#include <cstdint>
#include <span>

#include "common/storage/range_cache.h"

namespace muster {

// What a Dataset offers if it fetches rows from an object store as they are needed. Its Gather may
// then wait. Its CheckUnchanged also fails with UNAVAILABLE if Gather gave up waiting, and with
// INVALID_ARGUMENT if a row holds what loading would have refused.
class RemoteRows {
 public:
  virtual ~RemoteRows() = default;

  // Starts to fetch rows that will soon be gathered. For any number of threads.
  virtual void Prefetch(std::span<const int64_t> rows) const = 0;
  // Says how long Gather waits out a failure of the store; with null, as at first, it does not.
  // This forgets that Gather has given up. Nothing may be gathered during the call.
  virtual void WaitWith(Patience patience) const = 0;
};

}  // namespace muster
