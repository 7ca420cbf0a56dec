// The gRPC adapters. The coordinator and the guard must outlive them.
#pragma once

#include <memory>

#include <grpcpp/impl/service_type.h>

namespace muster {

class Coordinator;
class Guard;

std::unique_ptr<grpc::Service> MakeJobService(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeOrderService(Coordinator* coordinator, const Guard* guard);
std::unique_ptr<grpc::Service> MakeParameterService(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeParameterRelay(Coordinator* coordinator, const Guard* guard);
std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator* coordinator, const Guard* guard);

}  // namespace muster
