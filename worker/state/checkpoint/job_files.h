#pragma once

#include <memory>
#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "common/formats/checkpoint_search.h"

namespace muster {

// Where one seat finds a job's model and checkpoints, and leaves what it saves.
class JobFiles {
 public:
  virtual ~JobFiles() = default;

  // Returns the job's spec, with paths that this worker can open.
  virtual const v1::JobSpec& spec() const = 0;
  // Finds what FindCheckpoint would. Without a checkpoint, the initial weights can then be opened.
  virtual absl::StatusOr<std::optional<FoundCheckpoint>> FindStart(Notice notice) = 0;
  // Puts a folder that this worker has written, given within the output, where the coordinator can
  // commit it. ABORTED: the seat or the generation is gone.
  virtual absl::Status Deliver(const std::string& folder) = 0;
  // Whether a folder that was delivered is still there, as far as this worker can tell.
  virtual bool Holds(const std::string& folder) const = 0;
};

// Opens a job's files on a disk that the coordinator shares, and checks that it is shared.
absl::StatusOr<std::unique_ptr<JobFiles>> OpenSharedJobFiles(const v1::JobSpec& spec,
                                                             const std::string& job_uid,
                                                             const std::string& worker);

}  // namespace muster
