#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "muster/v1/job_spec.pb.h"
#include "worker/data/table/table_file.h"

namespace muster {

// `known_column` is a name that the header should hold.
absl::StatusOr<std::unique_ptr<TableFile>> OpenCsvFile(const std::string& path,
                                                       const v1::Csv& options,
                                                       std::string_view known_column);

}  // namespace muster
