// The defaults and rules of a JobSpec. Nothing here opens a file.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Makes every path of `spec` absolute and normal, starting relative ones at `folder`.
void ResolvePaths(const std::string& folder, v1::JobSpec& spec);

// Fills in the defaults and checks every field. An error names the field, its value and the way
// out. Resolving a resolved spec changes nothing.
absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec);

}  // namespace muster
