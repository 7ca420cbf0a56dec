#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>

#include "common/security/client_secrets.h"
#include "muster/protocol/v1/session.pb.h"
#include "worker/comm/group_plan.h"
#include "worker/daemon/worker_options.h"

namespace muster {

// How a worker reaches the other workers, and whether its owner lets it.
class PeerAccess {
 public:
  PeerAccess(WorkerOptions options, const ClientSecrets& secrets, protocol::v1::Hello hello,
             bool has_gpus, std::shared_ptr<grpc::Channel> coordinator);

  // An error if the worker has GPUs, but may not join them to those of other machines.
  absl::Status CheckNccl() const;
  // FAILED_PRECONDITION if the job would have the worker talk to peers in a way that it may not.
  absl::Status Check(const v1::JobSpec& spec) const;
  // Fills in the plan's host, store and protection.
  absl::Status Prepare(const std::string& job_uid, const stored::v1::Generation& generation,
                       GroupPlan& plan) const;

 private:
  absl::StatusOr<std::string> OwnHost() const;
  absl::StatusOr<std::string> FetchSecret(const std::string& job_uid, int64_t generation,
                                          const std::stop_token& abort) const;

  WorkerOptions options_;
  protocol::v1::Hello hello_;
  bool has_gpus_;
  bool seals_;
  std::shared_ptr<grpc::Channel> coordinator_;
};

}  // namespace muster
