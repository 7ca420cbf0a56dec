#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "common/security/client_secrets.h"
#include "common/security/options.h"
#include "common/security/tls.h"
#include "common/security/tokens.h"

namespace muster {

// What a call or a page asks of its caller's token. An operator may also read.
enum class Access : uint8_t { kOpen, kAnyToken, kRead, kOperate, kWork };

// Decides who may call a daemon, on all its listeners. It never changes, so any thread may ask it.
class Guard {
 public:
  // Lets everyone in, without TLS, on any address. For listeners that serve only health.
  static Guard Open();
  static absl::StatusOr<Guard> ForCoordinator(const SecurityOptions& options);
  // Lets in the worker's own token as a reader's, and that of `reader_token_file` if it is given.
  static absl::StatusOr<Guard> ForWorker(const ClientSecrets& own,
                                         const std::string& reader_token_file);

  // Listeners use TLS if there is a certificate, and demand one of clients if there is also a `ca`.
  const TlsPem& tls() const { return tls_; }
  bool has_tokens() const { return !tokens_.empty(); }

  // Beyond loopback, a listener needs TLS and a way to tell its callers, or --insecure.
  absl::Status CheckListener(std::string_view flag, const std::string& address) const;
  // Whether a listener on `host` has no way to tell its callers but by their user on this machine.
  bool ServesOwnUserOnly(const std::string& host) const;
  // UNAUTHENTICATED for a missing or unknown token; PERMISSION_DENIED for one of another role.
  absl::Status Admit(std::string_view token, Access access) const;
  // PERMISSION_DENIED if the token is for another worker, or this one has a token of its own.
  absl::Status AdmitAsWorker(std::string_view token, std::string_view name) const;
  // The only name that this token's worker may use; or empty.
  std::string_view WorkerOf(std::string_view token) const;

 private:
  bool demands_certificates() const { return !tls_.cert.empty() && !tls_.ca.empty(); }

  TlsPem tls_;
  TokenTable tokens_;
  bool insecure_ = false;
};

// The error with which a listener that serves only its own user answers any other user.
absl::Status RefuseOtherUser();

// The token in the value of an Authorization header; empty unless its scheme is Bearer.
std::string_view BearerToken(std::string_view authorization);

}  // namespace muster
