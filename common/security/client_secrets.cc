#include "common/security/client_secrets.h"

#include "common/base/status.h"
#include "common/security/secret_file.h"
#include "common/security/tokens.h"

namespace muster {

absl::StatusOr<ClientSecrets> ReadClientSecrets(const SecurityOptions& options) {
  if (!options.tls.cert.empty() && options.tls.ca.empty()) {
    return Invalid("--tls-cert needs --tls-ca, the authority of the coordinator's certificate");
  }
  ClientSecrets secrets{.insecure = options.insecure};
  MUSTER_ASSIGN_OR_RETURN(secrets.tls, ReadTls(options.tls));
  MUSTER_ASSIGN_OR_RETURN(secrets.token, At("--token-file", ReadToken(options.token_file)));
  return secrets;
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  if (path.empty()) return "";
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(path));
  return At(path, ParseToken(text));
}

}  // namespace muster
