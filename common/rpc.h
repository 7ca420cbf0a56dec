// gRPC as all three programs use it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>

namespace muster {

inline constexpr const char* kDefaultCoordinator = "127.0.0.1:7470";

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

struct Listener {
  std::unique_ptr<grpc::Server> server;
  // With the port that was chosen, if 0 was asked for.
  std::string address;
};

// An address beyond loopback needs `insecure`.
absl::Status CheckListenAddress(const std::string& address, bool insecure);

// Checks the address, and serves `services` with reflection and health.
absl::StatusOr<Listener> Listen(const std::string& address, bool insecure,
                                const std::vector<grpc::Service*>& services);

// Connects lazily, and again soon after a failure.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address);

}  // namespace muster
