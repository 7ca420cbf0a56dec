// gRPC as all three programs use it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>

#include "common/security/client_credentials.h"
#include "common/security/guard.h"
#include "common/security/own_user_port.h"

namespace muster {

inline constexpr const char* kDefaultCoordinator = "127.0.0.1:7470";

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// A running gRPC server and the address at which it listens.
struct Listener {
  std::unique_ptr<grpc::Server> server;
  // Has the port that was chosen, if 0 was asked for.
  std::string address;
  // Set if the kernel has to tell the callers. Drop it before the server is shut down.
  std::unique_ptr<OwnUserPort> own_user_port;
};

// Checks the address of --listen, and serves `services` with reflection and health to those whom
// `guard` admits. It must outlive the listener.
absl::StatusOr<Listener> Listen(const std::string& address, const Guard& guard,
                                const std::vector<grpc::Service*>& services);

// Serves only health, to anyone. With an empty address, it has no server.
absl::StatusOr<Listener> ListenForProbes(const std::string& address);

// Connects lazily, through the proxy if there is one for that address, and again soon after a
// failure.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address,
                                                    const ClientCredentials& credentials);

}  // namespace muster
