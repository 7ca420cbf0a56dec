// Parquet files whose columns are the inputs of an exported model, as tokenized data sets are.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "worker/data/data_files.h"

namespace muster {

// Whether the first file with rows has a column for each input, and one of those holds lists.
absl::StatusOr<bool> HoldsInputColumns(const DataRequest& request);

// Copies those columns, and the label as y, to a mapped file in $TMPDIR. Others earn a notice.
absl::StatusOr<SafetensorsFile> CopyInputColumns(const std::string& path,
                                                 const DataRequest& request, Notices& notices);

}  // namespace muster
