#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <openssl/types.h>

#include "common/security/options.h"

namespace muster {

// The contents of TlsFiles.
struct TlsPem {
  std::string cert;
  std::string key;
  std::string ca;
};

// Reads each file once. Names the flag whose file is unfit, where gRPC would only fail to connect.
absl::StatusOr<TlsPem> ReadTls(const TlsFiles& files);

using TlsContext = std::shared_ptr<SSL_CTX>;

// Makes a listener's context from the result of ReadTls; null without a certificate. With an
// authority, it demands a certificate of each client.
TlsContext ServerContextOf(const TlsPem& pem);

}  // namespace muster
