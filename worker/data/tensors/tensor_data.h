// Files of tensors. They stay mapped, and must not change while a Dataset made from them lives.
#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"

namespace muster {

// The tensors x and y, for a built-in model.
absl::StatusOr<std::unique_ptr<DataFiles>> MapFlatTensors(const DataRequest& request);

// A tensor for each input of an exported model, and y for a built-in loss.
absl::StatusOr<std::unique_ptr<DataFiles>> MapNamedTensors(const DataRequest& request,
                                                           Notices& notices);

}  // namespace muster
