#include "common/base/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <arpa/inet.h>

#include "common/base/status.h"

namespace muster {
namespace {

constexpr int kMaxPort = 65535;

// Connecting a datagram socket only picks a route. Returns "" if there is none.
std::string LocalHostFor(const addrinfo& peer) {
  const int descriptor = socket(peer.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return "";
  const absl::Cleanup close_socket = [&] { close(descriptor); };
  sockaddr_storage storage{};
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  const bool found =
      connect(descriptor, peer.ai_addr, peer.ai_addrlen) == 0 &&
      getsockname(descriptor, local, &size) == 0 &&
      getnameinfo(local, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return found ? host.data() : "";
}

}  // namespace

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  Address address;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &address.port) ||
      address.port < 0 || address.port > kMaxPort || text.find('/') != std::string_view::npos) {
    return Invalid("\"", text, "\" is not HOST:PORT");
  }
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  address.host = host.empty() ? "0.0.0.0" : host;
  return address;
}

std::string ToString(const Address& address) {
  const bool ipv6 = address.host.find(':') != std::string::npos;
  return absl::StrCat(ipv6 ? "[" : "", address.host, ipv6 ? "]:" : ":", address.port);
}

bool IsLoopback(const std::string& host) {
  in_addr ipv4{};
  in6_addr ipv6{};
  if (inet_pton(AF_INET, host.c_str(), &ipv4) == 1)
    return ntohl(ipv4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &ipv6) == 1) return IN6_IS_ADDR_LOOPBACK(&ipv6);
  return host == "localhost";
}

absl::StatusOr<std::string> LocalHostTowards(const Address& peer) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* candidates = nullptr;
  if (const int error =
          getaddrinfo(peer.host.c_str(), absl::StrCat(peer.port).c_str(), &hints, &candidates)) {
    return absl::UnavailableError(absl::StrCat(peer.host, ": ", gai_strerror(error)));
  }
  const absl::Cleanup free_candidates = [&] { freeaddrinfo(candidates); };
  // All members of a group must use one family, so IPv4 comes first whatever the resolver prefers.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* next = candidates; next != nullptr; next = next->ai_next) {
      if (next->ai_family != family) continue;
      if (std::string host = LocalHostFor(*next); !host.empty()) return host;
    }
  }
  return absl::UnavailableError("no route to " + peer.host);
}

}  // namespace muster
