#pragma once

#include <array>
#include <string>

#include <CLI/CLI.hpp>

#include "common/security/options.h"

namespace muster {

// Returns the options for the token, the certificate, the key and the authority.
inline std::array<CLI::Option*, 4> AddSecurityOptions(CLI::App& app, SecurityOptions& options,
                                                      const char* about_tokens,
                                                      const char* about_authority) {
  const auto add = [&](const char* name, std::string& path, const char* description) {
    // An unset variable in a script must not turn a check off.
    const auto given = [](const std::string& text) -> std::string {
      return text.empty() ? "the path is empty" : "";
    };
    return app.add_option(name, path, description)
        ->type_name("FILE")
        ->group("Security")
        ->check(given);
  };
  const std::array files = {
      add("--token-file", options.token_file, about_tokens),
      add("--tls-cert", options.tls.cert, "This program's certificate and its chain, as PEM"),
      add("--tls-key", options.tls.key, "Its private key, as PEM"),
      add("--tls-ca", options.tls.ca, about_authority)};
  app.add_flag("--insecure", options.insecure,
               "Let other users and machines in without credentials, and allow tokens without TLS")
      ->group("Security");
  return files;
}

inline void AddHealthOption(CLI::App& app, std::string& address) {
  app.add_option("--health-listen", address,
                 "Also serve gRPC health alone, without TLS or tokens, as Kubernetes' probes need")
      ->type_name("HOST:PORT");
}

inline std::array<CLI::Option*, 4> AddClientSecurityOptions(CLI::App& app,
                                                            SecurityOptions& options) {
  return AddSecurityOptions(app, options, "Holds the token to show the coordinator",
                            "Use TLS, and trust a coordinator's certificate from this authority");
}

}  // namespace muster
