// Uses gRPC's C interface, since the C++ one checks metadata only on connections with TLS.
#include "common/security/server_credentials.h"

#include <string>

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <grpcpp/impl/grpc_library.h>

#include "common/security/method_access.h"

namespace muster {
namespace {

constexpr const char* kHeader = "authorization";

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

absl::Status Admit(const Guard& guard, absl::Span<const grpc_metadata> metadata) {
  std::optional<Access> access;
  std::optional<std::string_view> authorization;
  for (const grpc_metadata& entry : metadata) {
    if (View(entry.key) == ":path") access = AccessOfMethod(View(entry.value));
    if (View(entry.key) != kHeader) continue;
    if (authorization) return absl::UnauthenticatedError("a call may have only one token");
    authorization = View(entry.value);
  }
  if (!access) return absl::UnimplementedError("there is no such method");
  return guard.Admit(BearerToken(authorization.value_or("")), *access);
}

// Without a guard, it refuses all.
void Process(void* guard, grpc_auth_context* /*connection*/, const grpc_metadata* metadata,
             size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  const absl::Status status = guard == nullptr
                                  ? RefuseOtherUser()
                                  : Admit(*static_cast<const Guard*>(guard), {metadata, count});
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(status.message()).c_str());
}

grpc_server_credentials* MakeTransport(const TlsPem& tls) {
  if (tls.cert.empty()) return grpc_insecure_server_credentials_create();
  grpc_ssl_pem_key_cert_pair pair{tls.key.c_str(), tls.cert.c_str()};
  if (tls.ca.empty()) {
    return grpc_ssl_server_credentials_create_ex(nullptr, &pair, 1,
                                                 GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, nullptr);
  }
  return grpc_ssl_server_credentials_create_ex(
      tls.ca.c_str(), &pair, 1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
      nullptr);
}

// gRPC server credentials that check each call's token with a guard, or refuse every call.
class GuardedCredentials final : public grpc::ServerCredentials {
 public:
  GuardedCredentials(const Guard& guard, bool refuses)
      : ServerCredentials(MakeTransport(guard.tls())) {
    if (!guard.has_tokens() && !refuses) return;
    Guard* const state = refuses ? nullptr : const_cast<Guard*>(&guard);
    grpc_server_credentials_set_auth_metadata_processor(
        c_creds(), {.process = Process, .destroy = nullptr, .state = state});
  }
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(const Guard& guard) {
  const grpc::internal::GrpcLibrary initialised;
  return std::make_shared<GuardedCredentials>(guard, /*refuses=*/false);
}

std::shared_ptr<grpc::ServerCredentials> MakeRefusingCredentials(const Guard& guard) {
  const grpc::internal::GrpcLibrary initialised;
  return std::make_shared<GuardedCredentials>(guard, /*refuses=*/true);
}

std::string_view TokenOf(const grpc::ServerContextBase& context) {
  const auto found = context.client_metadata().find(kHeader);
  if (found == context.client_metadata().end()) return "";
  return BearerToken({found->second.data(), found->second.size()});
}

}  // namespace muster
