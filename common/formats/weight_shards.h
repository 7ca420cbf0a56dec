#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

bool IsShardIndex(const std::string& path);

// The safetensors files that `path` stands for: itself or, if it is an index such as
// model.safetensors.index.json, the shards beside it that it lists. There is at least one.
absl::StatusOr<std::vector<std::string>> WeightShards(const std::string& path);

}  // namespace muster
