#pragma once

#include "common/storage/store.h"

namespace muster {

// Returns the store for local and mounted file systems.
Store& Disk();

}  // namespace muster
