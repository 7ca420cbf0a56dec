#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// Row numbers in the training files, each list ascending.
struct RowSplit {
  std::vector<int64_t> train;
  std::vector<int64_t> held_out;
};

// Holds out `data.validation_fraction` of the rows, rounded, if that is set. The choice depends
// only on the seed and the two counts.
absl::StatusOr<RowSplit> HoldOut(const v1::JobSpec& spec, int64_t rows);

// 0, 1, ..., rows - 1.
std::vector<int64_t> AllRows(int64_t rows);

}  // namespace muster
