#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"
#include "worker/data/table/parsed_tables.h"

namespace muster {

// Like ParseTables for a large plan, but each result comes from the machine's cache if it is there,
// and otherwise goes into it. The files are parsed only if a result is missing. Others who want the
// same tables wait until the DataFiles is destroyed. Its places() know only the numbers of rows.
absl::StatusOr<std::unique_ptr<DataFiles>> OpenCachedTables(const TablePlan& plan,
                                                            Notices& notices);

}  // namespace muster
