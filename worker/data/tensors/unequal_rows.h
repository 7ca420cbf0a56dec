#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "common/formats/safetensors.h"
#include "worker/data/data_files.h"

namespace muster {

// Maps named tensors whose rows differ in length, in some of the files or between them. `mapped` is
// one of the files, which is open already.
absl::StatusOr<std::unique_ptr<DataFiles>> MapUnequalRows(const DataRequest& request,
                                                          const SafetensorsFile& mapped,
                                                          Notices& notices);

}  // namespace muster
