#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"
#include "worker/data/table/table.h"
#include "worker/data/table/table_budget.h"
#include "worker/data/table/temporary_file.h"

namespace muster {

// The tables of one split, once their columns are chosen and their rows counted.
struct TablePlan {
  DataRequest request;
  // The request's, with any columns that are to be passed over in `exclude`.
  v1::Data data;
  std::vector<ColumnRequest> columns;
  // The count may be off for CSV files, but it is the same on every worker.
  int64_t rows = 0;
  TableBudget budget;

  bool is_large() const { return budget.IsLarge(rows, std::ssize(columns)); }
  // Each cell takes at least a float as it is read, and another once it is encoded.
  int64_t least_bytes() const { return rows * std::ssize(columns) * 2 * int64_t{sizeof(float)}; }
};

// Whether the label column is read, be it for a built-in loss or for the model's second input.
bool ReadsLabel(const DataRequest& request);

// Makes the file for so many bytes of encoded rows.
using RowFileMaker = std::function<absl::StatusOr<TemporaryFile>(int64_t bytes)>;

// Reads every cell of the files. Without `make_file`, rows are encoded into unnamed files.
absl::StatusOr<std::unique_ptr<DataFiles>> ParseTables(const TablePlan& plan, Notices& notices,
                                                       RowFileMaker make_file = nullptr);

}  // namespace muster
