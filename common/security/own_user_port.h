#pragma once

#include <memory>
#include <thread>
#include <vector>

#include <grpcpp/passive_listener.h>
#include <grpcpp/server_builder.h>

#include "common/base/address.h"
#include "common/security/guard.h"

namespace muster {

// A gRPC server's port on loopback, at which calls from other users of the machine are refused.
// gRPC shows no hook the connection of a call, so this accepts the connections in its place.
class OwnUserPort {
 public:
  // Null if the port is taken. Fills in the one that it chose, if `address` has 0.
  static std::unique_ptr<OwnUserPort> Bind(Address& address, const Guard& guard,
                                           grpc::ServerBuilder& builder);
  ~OwnUserPort();

  // Starts accepting connections. Call it once the builder's server has started.
  void Start();

 private:
  OwnUserPort() = default;
  void Accept(int listener, const std::stop_token& stop) const;

  std::vector<int> sockets_;
  std::unique_ptr<grpc::experimental::PassiveListener> for_own_user_;
  std::unique_ptr<grpc::experimental::PassiveListener> for_others_;
  std::vector<std::jthread> acceptors_;
};

}  // namespace muster
