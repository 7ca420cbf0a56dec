#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/table/table_file.h"

namespace muster {

// A column of lists becomes the columns NAME[0], NAME[1], ..., unless `data` excludes it. The
// decimal mark of `data.csv` is for numbers that are stored as text.
absl::StatusOr<std::unique_ptr<TableFile>> OpenParquetFile(const std::string& path,
                                                           const v1::Data& data);

}  // namespace muster
