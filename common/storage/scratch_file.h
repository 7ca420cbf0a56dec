#pragma once

#include <absl/status/statusor.h>

#include "common/storage/store.h"

namespace muster {

// Maps a new file in $TMPDIR that holds what `produce` appends. The file has no name, so its space
// is freed however the process ends.
absl::StatusOr<Store::File> MapScratchFile(Store::Produce produce);

}  // namespace muster
