#pragma once

#include <functional>
#include <memory>

#include <grpcpp/channel.h>

#include "muster/protocol/v1/session.pb.h"
#include "worker/state/checkpoint/job_files.h"

namespace muster {

// The result keeps a job's files in a private temporary folder, which it fills from the coordinator
// and uploads to it. Its calls wait while the coordinator is down.
absl::StatusOr<std::unique_ptr<JobFiles>> OpenRemoteJobFiles(
    const std::shared_ptr<grpc::Channel>& channel, const protocol::v1::Assignment& seat,
    std::function<void()> show_activity);

}  // namespace muster
