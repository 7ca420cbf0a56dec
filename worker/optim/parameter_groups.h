#pragma once

#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/state/flat_layout.h"

namespace muster {

// A stretch of the flat layout whose parameters are updated alike.
struct GroupRange {
  Range range;
  double learning_rate_factor = 1;
  std::optional<double> weight_decay;
};

// Covers the layout in order. Refuses a group that gets no parameter, as after a typing mistake.
absl::StatusOr<std::vector<GroupRange>> ResolveGroups(const v1::Optimizer& optimizer,
                                                      const FlatLayout& layout,
                                                      std::vector<std::string>& notices);

}  // namespace muster
