#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/security/options.h"
#include "common/security/tls.h"

namespace muster {

// The SecurityOptions of a worker or the CLI, with their files read. Empty parts were not given.
struct ClientSecrets {
  std::string token;
  TlsPem tls;
  bool insecure = false;
};

absl::StatusOr<ClientSecrets> ReadClientSecrets(const SecurityOptions& options);

// The token in a client's file; empty if `path` is.
absl::StatusOr<std::string> ReadToken(const std::string& path);

}  // namespace muster
