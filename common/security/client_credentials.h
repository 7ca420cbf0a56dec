#pragma once

#include <memory>
#include <utility>

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

#include "common/base/address.h"
#include "common/security/client_secrets.h"

namespace muster {

// What a worker or the CLI shows the coordinator, and expects of it.
class ClientCredentials {
 public:
  // Neither TLS nor a token.
  ClientCredentials() = default;
  explicit ClientCredentials(ClientSecrets secrets) : secrets_(std::move(secrets)) {}

  bool uses_tls() const { return !secrets_.tls.ca.empty(); }
  // Refuses to send a token beyond loopback in the clear, unless that was allowed.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(
      const Address& address, const grpc::ChannelArguments& arguments) const;

 private:
  ClientSecrets secrets_;
};

}  // namespace muster
