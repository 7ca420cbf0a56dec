#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>
#include <grpcpp/support/client_callback.h>

#include "server/core/simulation/model_worker.h"
#include "tests/load/meeting.h"
#include "tests/load/tally.h"

namespace muster::load {

struct StandInOptions {
  std::string coordinator;
  Pattern pattern = Pattern::kNccl;
  // If set, a group's first member comes to the meeting only once this file exists.
  std::string hold_until;
};

// The simulation's model worker on a real connection, with no thread of its own. It sends what a
// real worker would, as often, but takes its steps by the clock and writes no checkpoint.
// It must never be destroyed, and ends the process if its session ends.
class StandIn final
    : public grpc::ClientBidiReactor<protocol::v1::SessionRequest, protocol::v1::Plan> {
 public:
  StandIn(const std::string& name, const StandInOptions& options, Tally& tally);

  // To be called every few milliseconds.
  void Tick();

 private:
  enum class Stage : uint8_t { kHeld, kCalled, kWaiting, kStepping };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;
  void OnMet(const protocol::v1::Key& scope, const absl::StatusOr<absl::Time>& first_came);

  void Count(const protocol::v1::Plan& plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FollowPlan() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void JoinGroup() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MeetUnlessHeld() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeDueSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Report() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const StandInOptions& options_;
  Tally& tally_;
  std::unique_ptr<protocol::v1::WorkerService::Stub> stub_;
  grpc::ClientContext context_;
  protocol::v1::Plan incoming_;
  protocol::v1::SessionRequest outgoing_;

  absl::Mutex mutex_;
  simulation::ModelWorker worker_ ABSL_GUARDED_BY(mutex_);
  // Unset until the first plan.
  std::optional<absl::Duration> heartbeat_timeout_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_report_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t sent_note_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sent_step_ ABSL_GUARDED_BY(mutex_) = 0;
  // These three count while it is in a group.
  int rank_ ABSL_GUARDED_BY(mutex_) = 0;
  Stage stage_ ABSL_GUARDED_BY(mutex_) = Stage::kHeld;
  absl::Time first_step_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster::load
