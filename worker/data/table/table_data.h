#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"

namespace muster {

// CSV and Parquet files, which are held in memory.
absl::StatusOr<std::unique_ptr<DataFiles>> ReadTables(const DataRequest& request, Notices& notices);

}  // namespace muster
