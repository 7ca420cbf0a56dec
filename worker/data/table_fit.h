#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/table.h"

namespace muster {

// Learns fills, scales, categories and classes from `rows` of the training files, whose last
// column is the label if `spec` names one. Only the number of numeric classes is taken from all
// rows.
absl::StatusOr<stored::v1::Preprocessing> FitTable(const Table& table,
                                                   std::span<const int64_t> rows,
                                                   const v1::JobSpec& spec,
                                                   std::vector<std::string>& notices);

}  // namespace muster
