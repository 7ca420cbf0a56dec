#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"

namespace muster {

// The tensors x and y, for a built-in model. The files stay mapped, and must not change while a
// Dataset made from them lives.
absl::StatusOr<std::unique_ptr<DataFiles>> MapFlatTensors(const DataRequest& request);

}  // namespace muster
