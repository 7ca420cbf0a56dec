#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/kernels/update_rule.h"
#include "worker/state/flat_layout.h"

namespace muster {

// A stretch of the flat buffer whose parameters are updated alike.
struct GroupRange {
  Range range;
  // Its learning rate is a factor on the job's.
  kernels::OptimizerSettings settings;
};

// Covers the layout in order. Refuses a group that gets no parameter, as after a typing mistake.
absl::StatusOr<std::vector<GroupRange>> ResolveGroups(const v1::Optimizer& optimizer,
                                                      const FlatLayout& layout,
                                                      std::vector<std::string>& notices);

}  // namespace muster
