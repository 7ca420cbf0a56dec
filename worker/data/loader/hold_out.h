#pragma once

#include <cstdint>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/row_list.h"

namespace muster {

// Row numbers in the training files.
struct RowSplit {
  RowList train;
  RowList held_out;
};

// Holds out `data.validation_fraction` of the rows, rounded, if that is set. The choice depends
// only on the seed and the two counts. A site too small to have a row on each side is no error: it
// keeps one for training if it can. With `in_strata`, the rows are spread evenly over the files,
// and the lists take no memory.
absl::StatusOr<RowSplit> HoldOut(const v1::JobSpec& spec, int64_t rows, bool in_strata);

}  // namespace muster
