#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace muster {

struct Address {
  std::string host;  // Without brackets.
  int port = 0;
};

// Reads HOST:PORT or [IPV6]:PORT. An empty host means every interface.
absl::StatusOr<Address> ParseAddress(std::string_view text);
std::string ToString(const Address& address);

// Asks no name server, so the only name that counts as loopback is "localhost".
bool IsLoopback(const std::string& host);

// This machine's numeric address on the route to `peer`. Sends nothing to the peer.
absl::StatusOr<std::string> LocalHostTowards(const Address& peer);

}  // namespace muster
