#include "common/net/proxy.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

#include "common/base/status.h"

namespace muster {
namespace {

std::string_view Variable(const std::string& name) {
  for (const std::string& spelling : {absl::AsciiStrToLower(name), name}) {
    const char* value = std::getenv(spelling.c_str());
    if (value != nullptr && *value != '\0') return absl::StripAsciiWhitespace(value);
  }
  return "";
}

// `network` is an address, with or without the length of a prefix.
bool IsInNetwork(const std::string& host, std::string_view network) {
  const std::pair<std::string, std::string_view> parts = absl::StrSplit(network, '/');
  const int family = absl::StrContains(host, ':') ? AF_INET6 : AF_INET;
  const size_t all_bits = CHAR_BIT * (family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr));
  std::array<uint8_t, sizeof(in6_addr)> own{};
  std::array<uint8_t, sizeof(in6_addr)> base{};
  size_t bits = all_bits;
  if (inet_pton(family, host.c_str(), own.data()) != 1 ||
      inet_pton(family, parts.first.c_str(), base.data()) != 1 ||
      (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &bits)) || bits > all_bits) {
    return false;
  }
  const size_t whole = bits / CHAR_BIT;
  const size_t rest = bits % CHAR_BIT;
  return std::equal(own.begin(), own.begin() + whole, base.begin()) &&
         (rest == 0 || (own[whole] ^ base[whole]) >> (CHAR_BIT - rest) == 0);
}

bool Covers(std::string_view entry, const Address& target) {
  if (entry == "*" || IsInNetwork(target.host, entry)) return true;
  const absl::StatusOr<Address> with_port = ParseAddress(entry);
  if (with_port.ok() && with_port->port != target.port) return false;
  if (with_port.ok()) entry = with_port->host;
  entry = absl::StripPrefix(absl::StripPrefix(entry, "*"), ".");
  return absl::EndsWithIgnoreCase(absl::StrCat(".", target.host), absl::StrCat(".", entry));
}

}  // namespace

absl::StatusOr<std::optional<Proxy>> ProxyFor(const Address& target) {
  std::string_view text = Variable("HTTPS_PROXY");
  if (text.empty() || IsLoopback(target.host)) return std::nullopt;
  for (const std::string_view entry :
       absl::StrSplit(Variable("NO_PROXY"), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (Covers(entry, target)) return std::nullopt;
  }
  constexpr std::string_view kScheme = "http://";
  if (absl::StartsWithIgnoreCase(text, kScheme)) text.remove_prefix(kScheme.size());
  text = absl::StripSuffix(text, "/");
  const std::string_view login = text.substr(0, text.rfind('@') + 1);
  const std::string_view place = text.substr(login.size());
  const bool has_port = absl::StrContains(place, ':') && !place.ends_with(']');
  const absl::StatusOr<Address> address = ParseAddress(absl::StrCat(place, has_port ? "" : ":80"));
  if (!address.ok() || place.empty() || text.find_first_of("/?# ") != std::string_view::npos) {
    return Refused("HTTPS_PROXY must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT");
  }
  return Proxy{*address, absl::StrCat(kScheme, login, ToString(*address))};
}

}  // namespace muster
