#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include <grpcpp/channel.h>

#include "worker/data/order/order_link.h"

namespace muster {

// `channel` should not be the session's, whose heartbeats would queue behind the vectors.
std::unique_ptr<OrderLink> MakeOrderClient(const std::shared_ptr<grpc::Channel>& channel,
                                           const std::string& job_uid, int64_t generation,
                                           const std::stop_token& abort);

}  // namespace muster
