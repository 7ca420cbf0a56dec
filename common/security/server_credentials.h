#pragma once

#include <memory>
#include <string_view>

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include "common/security/guard.h"

namespace muster {

// Returns credentials that let only those calls reach a service which `guard` admits. The guard
// must outlive the server.
std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(const Guard& guard);

// Returns credentials with the same TLS settings, which refuse every call as another user's.
std::shared_ptr<grpc::ServerCredentials> MakeRefusingCredentials(const Guard& guard);

// The token with which a call was admitted.
std::string_view TokenOf(const grpc::ServerContextBase& context);

}  // namespace muster
