// Named tensors to and from safetensors files.
#pragma once

#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "common/safetensors.h"
#include "worker/state/snapshot.h"

namespace muster {

// Writes tensors under each of their names, as `name` in `folder`, and returns the file's entry for
// a manifest.
absl::StatusOr<stored::v1::Manifest::File> WriteTensors(const std::string& folder,
                                                        std::string_view name,
                                                        std::span<const NamedTensor> tensors,
                                                        const TensorMetadata& metadata);

// Fills `tensors` from a file that has exactly their names and shapes, in types of the same kind.
// A tied tensor needs only one of its names.
absl::Status ReadTensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace muster
