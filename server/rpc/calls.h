#pragma once

#include <utility>

#include <absl/status/statusor.h>
#include <grpcpp/server_context.h>

#include "common/net/rpc/rpc.h"
#include "server/runtime/coordinator.h"

namespace muster {

template <typename Message>
grpc::Status Reply(absl::StatusOr<Message> result, Message* reply) {
  if (!result.ok()) return ToGrpc(result.status());
  *reply = *std::move(result);
  return grpc::Status::OK;
}

inline Coordinator::Abandoned CallerLeft(const grpc::ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

}  // namespace muster
