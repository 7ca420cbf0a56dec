#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"
#include "worker/data/table/table_budget.h"

namespace muster {

// Opens CSV and Parquet files. The result is for one thread.
absl::StatusOr<std::unique_ptr<DataFiles>> ReadTables(const DataRequest& request, Notices& notices,
                                                      const TableBudget& budget = {});

}  // namespace muster
