#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

// The files that `path` stands for: itself, the Parquet, tar or safetensors files of a folder, or
// those that match a pattern in its last part. They are in the order of their names, with numbers
// compared by value. A folder of images stands for itself.
absl::StatusOr<std::vector<std::string>> PartsOf(const std::string& path);

}  // namespace muster
