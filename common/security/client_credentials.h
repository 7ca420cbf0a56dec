#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

#include "common/address.h"
#include "common/security/options.h"
#include "common/security/tls.h"

namespace muster {

// What a worker or the CLI shows the coordinator, and expects of it.
class ClientCredentials {
 public:
  // Neither TLS nor a token.
  ClientCredentials() = default;
  static absl::StatusOr<ClientCredentials> Read(const SecurityOptions& options);

  bool uses_tls() const { return !tls_.ca.empty(); }
  // Refuses to send a token beyond loopback in the clear, unless that was allowed.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(
      const Address& address, const grpc::ChannelArguments& arguments) const;

 private:
  TlsPem tls_;
  std::string token_;
  bool insecure_ = false;
};

}  // namespace muster
