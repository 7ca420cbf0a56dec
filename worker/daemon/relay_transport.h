#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <grpcpp/channel.h>

#include "worker/comm/group_plan.h"
#include "worker/comm/transport.h"

namespace muster {

// Returns one generation's transport through the coordinator. The plan's `abort` ends its calls.
std::unique_ptr<Transport> MakeRelayTransport(const std::shared_ptr<grpc::Channel>& channel,
                                              const std::string& job_uid, int64_t generation,
                                              const GroupPlan& plan,
                                              std::function<void()> show_activity);

}  // namespace muster
