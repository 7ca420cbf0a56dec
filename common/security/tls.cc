#include "common/security/tls.h"

#include <memory>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/security/secret_file.h"
#include "common/status.h"

namespace muster {
namespace {

absl::Status Check(const TlsFiles& files) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()),
                                                                  SSL_CTX_free);
  // Otherwise OpenSSL would ask the terminal for a password.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (!files.ca.empty() && SSL_CTX_load_verify_file(context.get(), files.ca.c_str()) != 1) {
    return Invalid("--tls-ca: ", files.ca, " holds no certificate in PEM form");
  }
  if (files.cert.empty()) return absl::OkStatus();
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.cert.c_str()) != 1) {
    return Invalid("--tls-cert: ", files.cert, " holds no usable certificate in PEM form");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return Invalid("--tls-key: ", files.key, " does not hold the key of ", files.cert,
                   " in PEM form, without a password");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadIfGiven(const char* flag, const std::string& path) {
  return path.empty() ? "" : At(flag, ReadSecretFile(path));
}

}  // namespace

absl::StatusOr<TlsPem> ReadTls(const TlsFiles& files) {
  if (files.cert.empty() != files.key.empty())
    return Invalid("--tls-cert and --tls-key go together");
  TlsPem pem;
  if (files.cert.empty() && files.ca.empty()) return pem;
  MUSTER_ASSIGN_OR_RETURN(pem.cert, ReadIfGiven("--tls-cert", files.cert));
  MUSTER_ASSIGN_OR_RETURN(pem.key, ReadIfGiven("--tls-key", files.key));
  MUSTER_ASSIGN_OR_RETURN(pem.ca, ReadIfGiven("--tls-ca", files.ca));
  const absl::Status status = Check(files);
  ERR_clear_error();
  MUSTER_RETURN_IF_ERROR(status);
  return pem;
}

}  // namespace muster
