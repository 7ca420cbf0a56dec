#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/server_context.h>

#include "common/security/guard.h"
#include "muster/protocol/v1/parameter_relay.pb.h"
#include "server/runtime/coordinator.h"

namespace muster {

// Checks that a worker's call speaks only for a name that its token may use. Each check gives
// ABORTED if the place that the call claims is gone, and PERMISSION_DENIED if it is another
// worker's.
class WorkerGate {
 public:
  WorkerGate(Coordinator& coordinator, const Guard& guard, const grpc::ServerContextBase& context);

  absl::Status CheckName(const std::string& worker) const;
  // Any seat of the job will do.
  absl::Status CheckJob(const std::string& job_uid) const;
  absl::Status CheckRank(const std::string& job_uid, int64_t generation, int rank) const;
  // Only the very process that is a member passes, whatever the tokens.
  absl::Status CheckMember(const std::string& job_uid, int64_t generation,
                           const std::string& worker, uint64_t incarnation) const;
  absl::StatusOr<v1::Job> JobOfSeat(const protocol::v1::SeatKey& seat) const;

 private:
  Coordinator& coordinator_;
  const Guard& guard_;
  std::string token_;
};

}  // namespace muster
