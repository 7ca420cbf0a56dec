#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

struct SpecUpdate {
  v1::JobSpec spec;
  // "path=value" for each setting that differs from before.
  std::vector<std::string> changes;
};

// Copies the fields at `paths` from `values` into `current`; with no paths, those that are set.
// Refuses a field that cannot change while a job runs.
absl::StatusOr<SpecUpdate> UpdateSpec(const v1::JobSpec& current, const v1::JobSpec& values,
                                      std::vector<std::string> paths);

}  // namespace muster
