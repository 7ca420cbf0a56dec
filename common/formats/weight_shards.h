#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

bool IsShardIndex(const std::string& path);

// The safetensors files that `path` stands for: itself or, if it is an index such as
// model.safetensors.index.json, the shards beside it that it lists. There is at least one.
absl::StatusOr<std::vector<std::string>> WeightShards(const std::string& path);

// Returns such an index, given the file of each tensor and the size of all tensors.
std::string ShardIndexText(const std::map<std::string, std::string>& files, int64_t total_bytes);

}  // namespace muster
