#pragma once

#include <functional>
#include <map>
#include <string>

#include <absl/status/statusor.h>

namespace muster {

struct Page {
  std::string content_type;
  std::string body;
};

using Query = std::map<std::string, std::string>;

// Maps each URL path to its handler. Several threads may call the same handler at once.
using Routes = std::map<std::string, std::function<absl::StatusOr<Page>(const Query&)>>;

}  // namespace muster
