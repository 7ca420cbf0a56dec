#include "common/formats/weight_shards.h"

#include <set>

#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "common/base/status.h"
#include "common/storage/files.h"

namespace muster {

bool IsShardIndex(const std::string& path) { return absl::EndsWithIgnoreCase(path, ".json"); }

absl::StatusOr<std::vector<std::string>> WeightShards(const std::string& path) {
  constexpr int64_t kMaxIndexBytes = 64 << 20;
  if (!IsShardIndex(path)) return std::vector{path};
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxIndexBytes));
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto places = index.find("weight_map");
  if (places == index.end() || !places->is_object() || places->empty()) {
    return Invalid(path,
                   ": has no weight_map; name a safetensors file, or the index of its shards");
  }
  std::set<std::string> shards;
  for (const auto& [tensor, name] : places->items()) {
    if (!name.is_string() || absl::StrContains(name.get<std::string>(), '/')) {
      return Invalid(path, ": the shard of ", tensor,
                     " is not the name of a file beside the index");
    }
    shards.insert(JoinPath(path.substr(0, path.rfind('/')), name.get<std::string>()));
  }
  return std::vector(shards.begin(), shards.end());
}

std::string ShardIndexText(const std::map<std::string, std::string>& files, int64_t total_bytes) {
  nlohmann::json index;
  index["metadata"]["total_size"] = total_bytes;
  index["weight_map"] = files;
  return index.dump(2) + "\n";
}

}  // namespace muster
