#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"

namespace muster {

// Whether the first file is for MapTokens rather than MapNamedTensors.
absl::StatusOr<bool> HoldsTokenStream(const DataRequest& request);

// Token streams, cut into rows for an exported language model. The files are mapped, or fetched in
// ranges as `request.streaming` says, and must not change while a Dataset made from them lives.
absl::StatusOr<std::unique_ptr<DataFiles>> MapTokens(const DataRequest& request, Notices& notices);

}  // namespace muster
