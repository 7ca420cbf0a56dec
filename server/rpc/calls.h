#pragma once

#include <atomic>
#include <string>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/server_context.h>

#include "common/net/rpc/rpc.h"
#include "server/runtime/coordinator.h"

namespace muster {

// Bounds the calls of one kind that run at once, since each holds a thread for as long as its
// caller likes.
class CallLimit {
 public:
  CallLimit(int most, std::string callers) : most_(most), callers_(std::move(callers)) {}

  // RESOURCE_EXHAUSTED, at once, if there is no room.
  absl::Status Run(absl::FunctionRef<absl::Status()> call) {
    const absl::Cleanup leave = [this] { --running_; };
    if (++running_ > most_) {
      return absl::ResourceExhaustedError(absl::StrCat("the coordinator serves at most ", most_,
                                                       " ", callers_, " at once; try again later"));
    }
    return call();
  }

 private:
  int most_;
  std::string callers_;
  std::atomic<int> running_ = 0;
};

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
