// The files with a job's frozen weights. They are written once, into a folder beside its
// checkpoints, and each checkpoint's manifest lists them. Where it can, a checkpoint also has hard
// links to them, so that a copy of its folder is whole.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/checkpoint.pb.h"

namespace muster {

using ManifestFiles = std::vector<stored::v1::Manifest::File>;

ManifestFiles FrozenFilesOf(const stored::v1::Manifest& manifest);

// Returns where the checkpoint in `folder` has the file `name` of its manifest, or should have it.
absl::StatusOr<std::string> PathOfFile(const std::string& folder, const std::string& name);

// Makes the links of the checkpoint in `folder`, as far as its store allows.
void LinkFrozenFiles(const std::string& folder, const stored::v1::Manifest& manifest);

// In the following, `root` is an output's folder of checkpoints.

// Returns frozen files that are in `root`, for a job's next checkpoint to list: those of `latest`,
// or else those of the job's newest committed checkpoint. Empty if they must be written.
ManifestFiles FindFrozenFiles(const std::string& root, const std::string& job_uid,
                              const stored::v1::Manifest& latest);

// Returns the folders of frozen files that the job's checkpoints list. With `unless_linked`, it
// leaves out those that they could do without.
absl::StatusOr<std::set<std::string>> FrozenFoldersInUse(const std::string& root,
                                                         const std::string& job_uid,
                                                         bool unless_linked);

}  // namespace muster
