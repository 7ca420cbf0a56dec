#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include <grpcpp/channel.h>

#include "worker/comm/group_plan.h"

namespace muster {

// The coordinator's rendezvous store, for one generation of one job. `abort` ends its calls.
std::shared_ptr<KeyStore> MakeCoordinatorStore(const std::shared_ptr<grpc::Channel>& channel,
                                               const std::string& job_uid, int64_t generation,
                                               std::stop_token abort);

}  // namespace muster
