#pragma once

#include <cstddef>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

namespace muster {

// One less than the connections that Arrow's S3 client keeps, which leaves one for a write.
inline constexpr int kRequestsAtOnce = 24;

// Calls `request` for 0 to `count` - 1 on several threads, for work that mostly waits for a store.
// After an error it starts no more, and returns the error that a plain loop would have met.
absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t index)> request);

}  // namespace muster
