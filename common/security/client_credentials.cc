#include "common/security/client_credentials.h"

#include <vector>

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/client_interceptor.h>

#include "common/base/status.h"

namespace muster {
namespace {

namespace hooks = grpc::experimental;

// gRPC's own call credentials work only with TLS, which loopback does not need.
class TokenSender final : public hooks::Interceptor {
 public:
  explicit TokenSender(std::string header) : header_(std::move(header)) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", header_);
    }
    batch->Proceed();
  }

 private:
  std::string header_;
};

// Gives each call of a channel an interceptor that adds the bearer token.
class TokenSenders final : public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit TokenSenders(const std::string& token) : header_("Bearer " + token) {}

  hooks::Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo* /*call*/) override {
    return new TokenSender(header_);
  }

 private:
  std::string header_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> ClientCredentials::MakeChannel(
    const Address& address, const grpc::ChannelArguments& arguments) const {
  std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> interceptors;
  const auto& [token, tls, insecure] = secrets_;
  if (!token.empty()) {
    if (!uses_tls() && !insecure && !IsLoopback(address.host)) {
      return Refused("the token would travel to ", ToString(address),
                     " in the clear; pass --tls-ca or, on a network that you trust, --insecure");
    }
    interceptors.push_back(std::make_unique<TokenSenders>(token));
  }
  const auto transport =
      uses_tls()
          ? grpc::SslCredentials(
                {.pem_root_certs = tls.ca, .pem_private_key = tls.key, .pem_cert_chain = tls.cert})
          : grpc::InsecureChannelCredentials();
  return hooks::CreateCustomChannelWithInterceptors(ToString(address), transport, arguments,
                                                    std::move(interceptors));
}

}  // namespace muster
