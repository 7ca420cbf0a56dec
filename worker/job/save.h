// What a worker writes. None of it counts until the coordinator commits it.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "worker/base/fault_hook.h"
#include "worker/state/snapshot.h"
#include "worker/workload/workload.h"

namespace muster {

// Writes all of a checkpoint but its manifest, whose files it adds to `manifest`. After an error
// the folder is gone.
absl::Status SaveCheckpoint(const Workload& workload, const Snapshot& snapshot,
                            const std::string& folder, const FaultHook& fault_hook,
                            stored::v1::Manifest& manifest);

// Writes the finished model, its preprocessing and graphs and, if the job asks for them, its
// orders.
absl::Status SaveResult(const Workload& workload, const Snapshot& snapshot,
                        const std::string& folder);

}  // namespace muster
