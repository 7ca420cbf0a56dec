#include "server/rpc/coordinator_server.h"

#include <chrono>

#include "common/rpc.h"
#include "common/status.h"
#include "server/rpc/services.h"
#include "server/runtime/coordinator.h"

namespace muster {

struct CoordinatorServer::Parts {
  std::unique_ptr<Coordinator> coordinator;
  std::unique_ptr<grpc::Service> jobs;
  std::unique_ptr<grpc::Service> parameters;
  std::unique_ptr<grpc::Service> relay;
  std::unique_ptr<grpc::Service> workers;
  Listener listener;
};

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const CoordinatorOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckListenAddress(options.listen, options.insecure));
  auto parts = std::make_unique<Parts>();
  MUSTER_ASSIGN_OR_RETURN(parts->coordinator,
                          Coordinator::Start(options.state_dir, options.timeouts));
  parts->jobs = MakeJobService(parts->coordinator.get());
  parts->parameters = MakeParameterService(parts->coordinator.get());
  parts->relay = MakeParameterRelay(parts->coordinator.get());
  parts->workers = MakeWorkerService(parts->coordinator.get());
  MUSTER_ASSIGN_OR_RETURN(parts->listener, Listen(options.listen, options.insecure,
                                                  {parts->jobs.get(), parts->parameters.get(),
                                                   parts->relay.get(), parts->workers.get()}));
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
