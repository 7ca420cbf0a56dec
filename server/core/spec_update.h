#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// "path=value" for each setting that can be steered, and differs.
std::vector<std::string> SteeredSettings(const v1::JobSpec& before, const v1::JobSpec& after);

struct SpecUpdate {
  v1::JobSpec spec;
  std::vector<std::string> changes;
};

// Copies the fields at `paths` from `values` into `current`; with no paths, those that are set.
// Refuses a field that cannot change while a job runs.
absl::StatusOr<SpecUpdate> UpdateSpec(const v1::JobSpec& current, const v1::JobSpec& values,
                                      std::vector<std::string> paths);

// Gives the job a cooldown that has no start yet. Refuses a second one.
absl::StatusOr<SpecUpdate> AddCooldown(const v1::JobSpec& current, int64_t steps);

}  // namespace muster
