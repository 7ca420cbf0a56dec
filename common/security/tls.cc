#include "common/security/tls.h"

#include <algorithm>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/log/absl_check.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "common/base/status.h"
#include "common/security/secret_file.h"

namespace muster {
namespace {

using Certificate = std::shared_ptr<X509>;

std::shared_ptr<BIO> Reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// Without one, OpenSSL would ask the terminal.
int NoPassword(char* /*password*/, int /*size*/, int /*writing*/, void* /*unused*/) { return -1; }

// None if any part of the text is damaged.
std::vector<Certificate> CertificatesIn(const std::string& text) {
  auto* entries = PEM_X509_INFO_read_bio(Reader(text).get(), nullptr, NoPassword, nullptr);
  std::vector<Certificate> certificates;
  for (int index = 0; index < sk_X509_INFO_num(entries); ++index) {
    X509* found = sk_X509_INFO_value(entries, index)->x509;
    if (found != nullptr && X509_up_ref(found) == 1) certificates.emplace_back(found, X509_free);
  }
  sk_X509_INFO_pop_free(entries, X509_INFO_free);
  return certificates;
}

TlsContext NewContext() {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  ABSL_CHECK(context != nullptr);
  return context;
}

bool UseAuthority(const std::string& text, SSL_CTX* context) {
  const std::vector<Certificate> trusted = CertificatesIn(text);
  return !trusted.empty() && std::ranges::all_of(trusted, [&](const Certificate& each) {
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each.get()) == 1;
  });
}

bool UseChain(const std::string& text, SSL_CTX* context) {
  const std::vector<Certificate> chain = CertificatesIn(text);
  return !chain.empty() && SSL_CTX_use_certificate(context, chain.front().get()) == 1 &&
         std::all_of(chain.begin() + 1, chain.end(), [&](const Certificate& each) {
           return SSL_CTX_add1_chain_cert(context, each.get()) == 1;
         });
}

// After the chain, whose first certificate it must fit.
bool UseKey(const std::string& text, SSL_CTX* context) {
  const std::shared_ptr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Reader(text).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  return key != nullptr && SSL_CTX_use_PrivateKey(context, key.get()) == 1 &&
         SSL_CTX_check_private_key(context) == 1;
}

absl::Status Check(const TlsFiles& files, const TlsPem& pem) {
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  const TlsContext context = NewContext();
  if (!files.ca.empty() && !UseAuthority(pem.ca, context.get())) {
    return Invalid("--tls-ca: ", files.ca, " holds no certificate in PEM form");
  }
  if (files.cert.empty()) return absl::OkStatus();
  if (!UseChain(pem.cert, context.get())) {
    return Invalid("--tls-cert: ", files.cert, " holds no usable certificate in PEM form");
  }
  if (!UseKey(pem.key, context.get())) {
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
  MUSTER_RETURN_IF_ERROR(Check(files, pem));
  return pem;
}

TlsContext ServerContextOf(const TlsPem& pem) {
  if (pem.cert.empty()) return nullptr;
  TlsContext context = NewContext();
  // OpenSSL resumes no session with a client's certificate unless the context has a name.
  constexpr unsigned char kName = 'm';
  ABSL_CHECK(SSL_CTX_set_session_id_context(context.get(), &kName, 1) == 1 &&
             SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  ABSL_CHECK(UseChain(pem.cert, context.get()) && UseKey(pem.key, context.get()));
  if (!pem.ca.empty()) {
    ABSL_CHECK(UseAuthority(pem.ca, context.get()));
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  return context;
}

}  // namespace muster
