// The coordinator's half of a checkpoint: making it count, and removing old ones.
#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "server/core/context.h"

namespace muster {

struct BestCheckpoint {
  // Its name in `output`/checkpoints.
  std::string folder;
  // It names the checkpoint's step as the best.
  stored::v1::Standing standing;
};

// Returns the checkpoint with the best validation, among those saved as the best so far.
// Unset without `keep_best`.
absl::StatusOr<std::optional<BestCheckpoint>> FindBestCheckpoint(const std::string& output,
                                                                 const v1::Checkpointing& settings);

// Writes the manifest, and only then removes this job's checkpoints beyond the newest `keep`,
// other than the best, and the pieces that earlier generations have left unfinished.
absl::Status CommitCheckpoint(const std::string& output,
                              const protocol::v1::WrittenCheckpoint& written,
                              const v1::Checkpointing& settings);

// Fills in what the seats of `collect` have left.
absl::Status CollectCheckpoints(const std::string& output, const std::string& job_uid,
                                OutputTask::Collect& collect);

// Marks the checkpoints after `step` as no longer part of this output's history. They stay, since
// `resume_from` may name one. This job's unconfirmed ones may be new, and are left alone.
absl::Status AbandonLaterCheckpoints(const std::string& output, const std::string& job_uid,
                                     int64_t step);

// Removes a folder that a worker of this job has written, unless it is committed.
absl::Status DiscardCheckpoint(const std::string& output,
                               const protocol::v1::WrittenCheckpoint& written);
// Removes this job's folders that were never committed, and frozen weights that no other needs.
absl::Status RemoveUncommittedCheckpoints(const std::string& output, const std::string& job_uid,
                                          bool keep_unconfirmed);

}  // namespace muster
