#pragma once

#include "common/storage/store.h"

namespace muster {

// Local and mounted file systems.
Store& Disk();

}  // namespace muster
