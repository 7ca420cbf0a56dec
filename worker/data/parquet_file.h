#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "worker/data/table_file.h"

namespace muster {

// `decimal` is data.csv.decimal, which also applies to numbers that are stored as text.
absl::StatusOr<std::unique_ptr<TableFile>> OpenParquetFile(const std::string& path,
                                                           std::string_view decimal);

}  // namespace muster
