#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/stored/v1/preprocessing.pb.h"
#include "muster/v1/job_spec.pb.h"
#include "worker/data/moments.h"
#include "worker/data/row_list.h"
#include "worker/data/table/table.h"

namespace muster {

// Both take the training files, whose last column is the label if `spec` names one.

// The moments of `rows` in each numeric feature, and then in the label if it is to be scaled.
std::vector<Moments> MeasureTable(const Table& table, const RowList& rows, const v1::JobSpec& spec);

// Takes fills and scales from `moments`, and learns the categories and classes that are not
// declared from `rows`. Only the number of numeric classes is taken from all rows.
absl::StatusOr<stored::v1::Preprocessing> FitTable(const Table& table, const RowList& rows,
                                                   std::span<const Moments> moments,
                                                   const v1::JobSpec& spec,
                                                   std::vector<std::string>& notices);

}  // namespace muster
