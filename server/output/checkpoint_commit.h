// The coordinator's half of a checkpoint: making it count, and removing old ones.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "muster/protocol/v1/session.pb.h"

namespace muster {

// Writes the manifest, and only then removes this job's checkpoints beyond the newest `keep`.
absl::Status CommitCheckpoint(const std::string& output,
                              const protocol::v1::WrittenCheckpoint& written, int keep);

// Marks the checkpoints after `step`, of any job, as no longer part of this output's history. They
// stay, since one that was passed over as unreadable may be whole.
absl::Status AbandonLaterCheckpoints(const std::string& output, int64_t step);

// Removes this job's folders that never got a manifest.
absl::Status RemoveUnfinishedCheckpoints(const std::string& output, const std::string& job_uid);

}  // namespace muster
