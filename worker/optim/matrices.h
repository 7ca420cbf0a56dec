#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/state/flat_layout.h"

namespace muster {

// A parameter that Muon orthogonalizes.
struct Matrix {
  // Its index among the graph's tensors.
  int tensor = 0;
  // Where the flat layout has it, without padding.
  int layer = 0;
  Range range;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Returns them in the layout's order, and none for any other optimizer. Refuses a job in which
// Muon, or one of its patterns, would get no matrix.
absl::StatusOr<std::vector<Matrix>> ChooseMatrices(const v1::Optimizer& optimizer,
                                                   const FlatLayout& layout,
                                                   std::vector<std::string>& notices);

}  // namespace muster
