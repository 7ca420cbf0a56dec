// Calls on the Python package, which does what needs Hugging Face's libraries. They run on the
// user's own machine, show their progress on standard error, and never serve a daemon.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Tokenizes the text of a job with `model.pretrained` and exports its model, unless `folder` has
// the results already. Returns the fields that name them.
absl::StatusOr<v1::JobSpec> PrepareJob(const v1::JobSpec& spec, const std::string& folder);

// The rest is for a job that was prepared so. This writes the text of `file` to `rows`, as tokens.
absl::Status TokenizeFile(const v1::JobSpec& spec, const std::string& file, const std::string& rows,
                          bool labelled);

// Writes a folder for `from_pretrained`. Returns what it holds, such as "the adapter". Unless
// `average` is empty, that file of a checkpoint has the trained parameters.
absl::StatusOr<std::string> SavePretrained(const v1::JobSpec& spec, const std::string& weights,
                                           const std::string& average, const v1::Images& images,
                                           const std::string& folder, bool merge);

}  // namespace muster
