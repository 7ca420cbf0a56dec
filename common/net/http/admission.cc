#include "common/net/http/admission.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include "common/base/address.h"

namespace muster {
namespace {

std::string TokenOf(std::string_view authorization) {
  constexpr std::string_view kBasic = "Basic ";
  if (!absl::StartsWithIgnoreCase(authorization, kBasic)) {
    return std::string(BearerToken(authorization));
  }
  std::string pair;
  if (!absl::Base64Unescape(authorization.substr(kBasic.size()), &pair)) return "";
  const size_t colon = pair.find(':');
  return colon == std::string::npos ? "" : pair.substr(colon + 1);
}

bool NamesLoopback(const std::string& host_header) {
  absl::StatusOr<Address> address = ParseAddress(host_header);
  if (!address.ok()) address = ParseAddress(host_header + ":80");
  return address.ok() && IsLoopback(absl::AsciiStrToLower(address->host));
}

}  // namespace

absl::Status AdmitRequest(const Guard& guard, const std::string& own_host,
                          const std::string& host_header, std::string_view authorization) {
  // Otherwise any web site could point its own name at loopback, and read through a browser here.
  if (!guard.has_tokens() && IsLoopback(own_host) && !NamesLoopback(host_header)) {
    return absl::PermissionDeniedError(
        "without --token-file, the header Host must be localhost or a loopback address");
  }
  const std::string token = TokenOf(authorization);
  if (guard.has_tokens() && token.empty()) {
    return absl::UnauthenticatedError(
        "this needs a token: send \"Authorization: Bearer TOKEN\", or give it as the password");
  }
  return guard.Admit(token, Access::kRead);
}

}  // namespace muster
