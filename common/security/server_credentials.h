#pragma once

#include <memory>
#include <string_view>

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include "common/security/guard.h"

namespace muster {

// With these, no call reaches a service unless `guard` admits it. It must outlive the server.
std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(const Guard& guard);

// The same transport, on which every call is refused as another user's.
std::shared_ptr<grpc::ServerCredentials> MakeRefusingCredentials(const Guard& guard);

// The token with which a call was admitted.
std::string_view TokenOf(const grpc::ServerContextBase& context);

}  // namespace muster
