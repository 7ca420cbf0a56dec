#pragma once

#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/formats/manifest.h"
#include "muster/v1/job_spec.pb.h"

namespace muster {

using Notice = absl::FunctionRef<void(const std::string&)>;

// A checkpoint from which a job can start.
struct FoundCheckpoint {
  std::string folder;
  stored::v1::Manifest manifest;
  // Whether it is in the job's output.
  bool in_output = false;
  // Where the coordinator has it, if `folder` is a copy.
  std::string origin;
  CommitState state = CommitState::kCommitted;
};

// The checkpoint that `path` is, or the newest whole one in it, with its files verified.
absl::StatusOr<FoundCheckpoint> FindResumePoint(const std::string& path, Notice notice);

// The job's own newest whole checkpoint, or else the one that `resume_from` leads to; unset if it
// has neither. Tells `notice` what it passed over.
absl::StatusOr<std::optional<FoundCheckpoint>> FindCheckpoint(const v1::JobSpec& spec,
                                                              const std::string& job_uid,
                                                              Notice notice);

}  // namespace muster
