#pragma once

#include <memory>

#include <absl/status/status.h>
#include <grpcpp/channel.h>

#include "common/storage/files.h"
#include "muster/protocol/v1/parameter_relay.pb.h"

namespace muster {

// Sends the coordinator `first`, and then what `produce` appends. An error is the transfer's.
absl::Status SendWeights(const std::shared_ptr<grpc::Channel>& channel,
                         const protocol::v1::SendWeightsRequest& first,
                         absl::FunctionRef<absl::Status(Append)> produce);

}  // namespace muster
