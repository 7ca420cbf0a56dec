// What a worker writes. None of it counts until the coordinator commits it.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "common/formats/safetensors.h"
#include "worker/base/fault_hook.h"
#include "worker/state/snapshot.h"
#include "worker/workload/workload.h"

namespace muster {

// Returns the path of the folder `name` among the job's checkpoints.
std::string CheckpointPath(const Workload& workload, std::string_view name);
// About how many bytes of a checkpoint differ from the one before.
int64_t ChangingBytes(const Workload& workload);
// Whether the frozen weights are enough to get files of their own, which checkpoints share.
bool StoresFrozenApart(const Workload& workload);
TensorMetadata ModelMetadata(const Workload& workload, int64_t step);

// Creates a folder in the output, unless the job has lost that.
absl::Status CreateOutputFolder(const Workload& workload, const std::string& folder);

// Writes all of the checkpoint `name` but its manifest, whose files it adds to `manifest`. If that
// lists frozen files already, they are not written again.
absl::Status SaveCheckpoint(const Workload& workload, const Snapshot& snapshot,
                            const std::string& name, const FaultHook& fault_hook,
                            stored::v1::Manifest& manifest);
// Writes those of its files that hold no tensors. `balance` may be null.
absl::Status SaveSmallFiles(const Workload& workload, const stored::v1::Balance* balance,
                            const std::string& folder, stored::v1::Manifest& manifest);
// Removes what has been written for a checkpoint that will never count, as far as it can.
void RemoveCheckpointFiles(const Workload& workload, const std::string& name);

// Writes the finished model, its preprocessing and graphs and, if the job asks for them, its
// average and its orders.
absl::Status SaveResult(const Workload& workload, const Snapshot& snapshot,
                        const std::string& folder);

}  // namespace muster
