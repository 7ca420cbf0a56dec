#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/security/options.h"

namespace muster {

// The contents of TlsFiles.
struct TlsPem {
  std::string cert;
  std::string key;
  std::string ca;
};

// Names the flag whose file is unfit, where gRPC would only fail to connect.
absl::StatusOr<TlsPem> ReadTls(const TlsFiles& files);

}  // namespace muster
