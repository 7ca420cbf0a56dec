// Named tensors to and from safetensors files.
#pragma once

#include <map>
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

// A file of which tensors are read one at a time.
class TensorFile {
 public:
  // It must have exactly the names and shapes of `expected`, in types of the same kind. A tied
  // tensor needs only one of its names.
  static absl::StatusOr<TensorFile> Open(const std::string& path,
                                         std::span<const NamedTensor> expected);

  // For one of those expected.
  absl::Status Fill(const NamedTensor& tensor) const;

 private:
  explicit TensorFile(SafetensorsFile file);

  SafetensorsFile file_;
  std::map<std::string, TensorInfo> stored_;
};

// Fills all of `tensors` from such a file.
absl::Status ReadTensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace muster
