#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "common/base/address.h"

namespace muster {

struct Proxy {
  Address address;
  // As http://[USER:PASSWORD@]HOST:PORT. It is for no log or message.
  std::string url;
};

// The one that HTTPS_PROXY names, unless `target` is on loopback or NO_PROXY covers it. As for
// curl, a variable in lower case wins.
absl::StatusOr<std::optional<Proxy>> ProxyFor(const Address& target);

}  // namespace muster
