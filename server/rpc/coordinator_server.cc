#include "server/rpc/coordinator_server.h"

#include <chrono>

#include "common/rpc.h"
#include "common/status.h"
#include "server/rpc/services.h"
#include "server/runtime/coordinator.h"

namespace muster {

struct CoordinatorServer::Parts {
  std::unique_ptr<Coordinator> coordinator;
  std::vector<std::unique_ptr<grpc::Service>> services;
  Listener listener;
};

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const CoordinatorOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckListenAddress(options.listen, options.insecure));
  auto parts = std::make_unique<Parts>();
  MUSTER_ASSIGN_OR_RETURN(parts->coordinator,
                          Coordinator::Start(options.state_dir, options.timeouts));
  std::vector<grpc::Service*> services;
  for (const auto make : {MakeJobService, MakeOrderService, MakeParameterRelay,
                          MakeParameterService, MakeWorkerService}) {
    services.push_back(parts->services.emplace_back(make(parts->coordinator.get())).get());
  }
  MUSTER_ASSIGN_OR_RETURN(parts->listener, Listen(options.listen, options.insecure, services));
  return std::unique_ptr<CoordinatorServer>(new CoordinatorServer(std::move(parts)));
}

CoordinatorServer::CoordinatorServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

CoordinatorServer::~CoordinatorServer() {
  parts_->coordinator->Stop();
  parts_->listener.server->Shutdown(std::chrono::system_clock::now() +
                                    std::chrono::milliseconds(200));
}

const std::string& CoordinatorServer::address() const { return parts_->listener.address; }

}  // namespace muster
