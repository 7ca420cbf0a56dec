#include "server/rpc/coordinator_server.h"

#include <chrono>

#include "common/base/status.h"
#include "common/net/http/http_server.h"
#include "common/net/rpc/rpc.h"
#include "server/http/coordinator_routes.h"
#include "server/rpc/services.h"
#include "server/runtime/coordinator.h"

namespace muster {

struct CoordinatorServer::Parts {
  Guard guard;
  std::unique_ptr<Coordinator> coordinator;
  std::vector<std::unique_ptr<grpc::Service>> services;
  Listener listener;
  Listener probes;
  std::unique_ptr<HttpServer> http;
};

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const CoordinatorOptions& options) {
  auto parts = std::make_unique<Parts>();
  MUSTER_ASSIGN_OR_RETURN(parts->guard, Guard::ForCoordinator(options.security));
  const Guard* guard = &parts->guard;
  MUSTER_RETURN_IF_ERROR(guard->CheckListener("--listen", options.listen));
  MUSTER_ASSIGN_OR_RETURN(parts->coordinator,
                          Coordinator::Start(options.state_dir, options.timeouts));
  Coordinator* coordinator = parts->coordinator.get();
  MUSTER_ASSIGN_OR_RETURN(parts->http,
                          HttpServer::Start(options.http, *guard, CoordinatorRoutes(coordinator)));
  std::vector<grpc::Service*> services;
  const auto add = [&](std::unique_ptr<grpc::Service> service) {
    services.push_back(parts->services.emplace_back(std::move(service)).get());
  };
  add(MakeJobService(coordinator));
  add(MakeParameterService(coordinator));
  add(MakeWorkerService(coordinator, guard));
  add(MakeParameterRelay(coordinator, guard));
  add(MakeOrderService(coordinator, guard));
  MUSTER_ASSIGN_OR_RETURN(parts->listener, Listen(options.listen, *guard, services));
  // A worker may have a session by now, for which gRPC would wait. So a failure from here on must
  // go through the destructor, which ends the sessions.
  std::unique_ptr<CoordinatorServer> server(new CoordinatorServer(std::move(parts)));
  MUSTER_ASSIGN_OR_RETURN(server->parts_->probes, ListenForProbes(options.health_listen));
  return server;
}

CoordinatorServer::CoordinatorServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

CoordinatorServer::~CoordinatorServer() {
  parts_->coordinator->Stop();
  const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(200);
  if (parts_->probes.server != nullptr) parts_->probes.server->Shutdown(deadline);
  parts_->listener.own_user_port.reset();
  parts_->listener.server->Shutdown(deadline);
}

const std::string& CoordinatorServer::address() const { return parts_->listener.address; }

std::string CoordinatorServer::http_url() const {
  return parts_->http == nullptr ? "" : parts_->http->url();
}

}  // namespace muster
