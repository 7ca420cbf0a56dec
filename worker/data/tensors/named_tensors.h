#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "worker/data/data_files.h"

namespace muster {

// A tensor for each input of an exported model, and y for a built-in loss. The files stay mapped,
// and must not change while a Dataset made from them lives.
absl::StatusOr<std::unique_ptr<DataFiles>> MapNamedTensors(const DataRequest& request,
                                                           Notices& notices);

}  // namespace muster
