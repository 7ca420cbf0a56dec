#pragma once

#include <string>

namespace muster {

// Paths of PEM files. Empty ones were not given.
struct TlsFiles {
  std::string cert;
  std::string key;
  // The authority from which the other side's certificate must be.
  std::string ca;
};

// The flags that all three programs take. They hold no secret.
struct SecurityOptions {
  std::string token_file;
  TlsFiles tls;
  bool insecure = false;
};

}  // namespace muster
