#pragma once

#include <absl/status/statusor.h>

#include "common/storage/store.h"

namespace muster {

// Returns the store for s3:// addresses. An object appears whole or not at all, and a folder exists
// while it holds one. The first call sets the client up.
absl::StatusOr<Store*> Objects();

}  // namespace muster
