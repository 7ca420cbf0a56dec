#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "common/base/address.h"

namespace muster {

struct Proxy {
  Address address;
  // Has the form http://[USER:PASSWORD@]HOST:PORT, so keep it out of logs and messages.
  std::string url;
};

// Returns the proxy that HTTPS_PROXY names, unless `target` is on loopback or NO_PROXY covers it.
// As for curl, a variable in lower case wins.
absl::StatusOr<std::optional<Proxy>> ProxyFor(const Address& target);

}  // namespace muster
