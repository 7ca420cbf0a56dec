// The gRPC adapters. The coordinator must outlive them.
#pragma once

#include <memory>

#include <grpcpp/impl/service_type.h>

namespace muster {

class Coordinator;

std::unique_ptr<grpc::Service> MakeJobService(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeOrderService(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeParameterService(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeParameterRelay(Coordinator* coordinator);
std::unique_ptr<grpc::Service> MakeWorkerService(Coordinator* coordinator);

}  // namespace muster
