#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/table/table.h"

namespace muster {

// The features that `spec` selects from the first of the training files, in its order, then the
// label if `with_label`.
absl::StatusOr<std::vector<ColumnRequest>> SelectColumns(std::span<const std::string> paths,
                                                         const v1::JobSpec& spec, bool with_label,
                                                         std::vector<std::string>& notices);

// Counts the rows that ReadTable would read, quickly and in little memory, and refuses too many.
// For CSV files the count is only close.
absl::StatusOr<int64_t> CountTableRows(std::span<const std::string> paths,
                                       std::span<const ColumnRequest> columns,
                                       const v1::Data& data);

// Reads `columns`, at least one, from each of `paths`, where they may stand in any order.
// `data` gives the CSV options, and the excluded columns, which earn no notice for being unused.
// Cells beyond `memory_bytes` go to $TMPDIR.
absl::StatusOr<Table> ReadTable(std::span<const std::string> paths,
                                std::span<const ColumnRequest> columns, const v1::Data& data,
                                bool keeps_all_rows, int64_t memory_bytes,
                                std::vector<std::string>& notices);

}  // namespace muster
