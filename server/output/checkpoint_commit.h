// The coordinator's half of a checkpoint: making it count, and removing old ones.
#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "muster/protocol/v1/session.pb.h"

namespace muster {

struct BestCheckpoint {
  // Its name in `output`/checkpoints.
  std::string folder;
  int64_t step;
  double loss;
};

// The one with the lowest validation loss, among those that were saved as the best so far. Unset
// without `keep_best`.
absl::StatusOr<std::optional<BestCheckpoint>> FindBestCheckpoint(const std::string& output,
                                                                 const v1::Checkpointing& settings);

// Writes the manifest, and only then removes this job's checkpoints beyond the newest `keep`,
// other than the best.
absl::Status CommitCheckpoint(const std::string& output,
                              const protocol::v1::WrittenCheckpoint& written,
                              const v1::Checkpointing& settings);

// Marks the checkpoints after `step`, of any job, as no longer part of this output's history. They
// stay, since one that was passed over as unreadable may be whole.
absl::Status AbandonLaterCheckpoints(const std::string& output, int64_t step);

// Removes this job's folders that never got a manifest.
absl::Status RemoveUnfinishedCheckpoints(const std::string& output, const std::string& job_uid);

}  // namespace muster
