#include "server/rpc/worker_gate.h"

#include <algorithm>
#include <ranges>

#include "common/base/status.h"
#include "common/security/server_credentials.h"

namespace muster {
namespace {

absl::Status Gone() { return absl::AbortedError("this worker no longer serves the job"); }

}  // namespace

WorkerGate::WorkerGate(Coordinator& coordinator, const Guard& guard,
                       const grpc::ServerContextBase& context)
    : coordinator_(coordinator), guard_(guard), token_(TokenOf(context)) {}

absl::Status WorkerGate::CheckName(const std::string& worker) const {
  return guard_.AdmitAsWorker(token_, worker);
}

absl::Status WorkerGate::CheckJob(const std::string& job_uid) const {
  if (!guard_.has_tokens()) return absl::OkStatus();
  const std::string_view own = guard_.WorkerOf(token_);
  const auto may_be = [this](const std::string& worker) { return CheckName(worker).ok(); };
  const bool seated = coordinator_.Peek([&](const Cluster& cluster) {
    const JobRun* run = cluster.FindLive(job_uid);
    if (run == nullptr) return false;
    return own.empty() ? std::ranges::any_of(run->roster() | std::views::keys, may_be)
                       : run->roster().contains(own);
  });
  return seated ? absl::OkStatus() : Gone();
}

absl::Status WorkerGate::CheckRank(const std::string& job_uid, int64_t generation, int rank) const {
  if (!guard_.has_tokens()) return absl::OkStatus();
  return coordinator_.Peek([&](const Cluster& cluster) {
    const JobRun* run = cluster.FindLive(job_uid);
    if (run == nullptr) return Gone();
    const stored::v1::Generation& running = run->record().running();
    const bool exists =
        running.number() == generation && rank >= 0 && rank < running.members_size();
    return exists ? CheckName(running.members(rank).worker()) : Gone();
  });
}

absl::Status WorkerGate::CheckMember(const std::string& job_uid, int64_t generation,
                                     const std::string& worker, uint64_t incarnation) const {
  MUSTER_RETURN_IF_ERROR(CheckName(worker));
  return coordinator_.Peek([&](const Cluster& cluster) {
    const JobRun* run = cluster.FindLive(job_uid);
    if (run == nullptr || run->record().running().number() != generation) return Gone();
    const auto seat = run->roster().find(worker);
    const bool is_member = seat != run->roster().end() && seat->second.stored.member() &&
                           seat->second.stored.incarnation() == incarnation;
    return is_member ? absl::OkStatus() : Gone();
  });
}

absl::StatusOr<v1::Job> WorkerGate::JobOfSeat(const protocol::v1::SeatKey& seat) const {
  return coordinator_.Peek([&](const Cluster& cluster) -> absl::StatusOr<v1::Job> {
    const JobRun* run = cluster.FindLive(seat.job_uid());
    if (run == nullptr) return Gone();
    for (const auto& [worker, its] : run->roster()) {
      if (its.stored.id() != seat.seat()) continue;
      MUSTER_RETURN_IF_ERROR(CheckName(worker));
      return run->job();
    }
    return Gone();
  });
}

}  // namespace muster
