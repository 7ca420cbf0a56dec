#include "worker/daemon/agent.h"

#include <thread>

#include <absl/log/absl_log.h>

#include "common/base/proto_time.h"
#include "common/base/status.h"
#include "common/net/rpc/rpc.h"
#include "common/protocol/packed_generation.h"
#include "common/protocol/protocol_version.h"
#include "common/protocol/report_pace.h"
#include "muster/protocol/v1/worker_service.grpc.pb.h"

namespace muster {
namespace {

using protocol::v1::Report;

constexpr absl::Duration kReconnectPause = absl::Milliseconds(50);
constexpr absl::Duration kRefusedPause = absl::Seconds(1);

int PeersFor(const protocol::v1::Assignment& assignment) {
  const auto& members = assignment.generation().members();
  return members.empty() || members[0].seat() == assignment.seat() ? 1 : members.size();
}

// Checks a plan that has just arrived, and unpacks its generation.
absl::Status Unpack(protocol::v1::Plan& plan) {
  if (plan.protocol_version() != kProtocolVersion) {
    return absl::UnimplementedError(VersionMismatch(kProtocolVersion, plan.protocol_version()));
  }
  if (!plan.assignment().has_generation()) return absl::OkStatus();
  protocol::v1::Assignment& assignment = *plan.mutable_assignment();
  return UnpackGeneration(assignment.seat(), *assignment.mutable_generation());
}

}  // namespace

absl::Status Agent::Run() {
  while (true) {
    const absl::Status status = RunSession();
    if (released_ || mailbox_.MayExit()) return absl::OkStatus();
    if (absl::IsInvalidArgument(status)) return status;
    // A worker that was once let in waits, so that a slip in the coordinator's file costs no state.
    const bool refused = absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status);
    if (refused && last_plan_time_.load() == Clock::time_point()) {
      return At("the coordinator at " + coordinator_, status);
    }
    OnSessionEnd(status);
    const bool lasts = refused || absl::IsAlreadyExists(status) || absl::IsUnimplemented(status);
    absl::SleepFor(lasts ? kRefusedPause : kReconnectPause);
  }
}

absl::Status Agent::RunSession() {
  protocol::v1::SessionRequest request;
  *request.mutable_hello() = hello_;
  grpc::ClientContext context;
  const auto stub = protocol::v1::WorkerService::NewStub(channel_);
  const auto stream = stub->Session(&context);

  std::atomic<bool> over = false;
  std::atomic<bool> answered = false;
  absl::Status unusable;
  std::jthread reader([&] {
    for (protocol::v1::Plan plan; !released_ && stream->Read(&plan);) {
      unusable = Unpack(plan);
      if (!unusable.ok()) break;
      OnPlan(plan);
      if (!answered.exchange(true)) mailbox_.Nudge();
    }
    over = true;
    mailbox_.Nudge();
  });
  Mailbox::Cursor cursor;
  while (!over && !mailbox_.MayExit()) {
    Report& report = *request.mutable_report() = mailbox_.NextReport(cursor);
    // A coordinator that does not check versions must not take this worker for a free one.
    if (!answered && report.job_uid().empty()) report.set_job_uid("none yet");
    if (!stream->Write(request)) break;
    request.clear_hello();
    const Clock::duration timeout = heartbeat_timeout_;
    mailbox_.set_in_contact(Clock::now() - last_plan_time_.load() < timeout);
    const bool working = mailbox_.phase() == Report::TRAINING;
    mailbox_.AwaitNews(ReportInterval(absl::FromChrono(timeout), working ? peers_.load() : 0));
  }
  if (mailbox_.MayExit()) context.TryCancel();
  reader.join();
  if (released_ || !unusable.ok()) context.TryCancel();
  unusable.Update(FromGrpc(stream->Finish()));
  return unusable;
}

void Agent::OnPlan(const protocol::v1::Plan& plan) {
  if (!std::exchange(last_complaint_, "").empty() ||
      last_plan_time_.load() == Clock::time_point()) {
    ABSL_LOG(INFO) << "connected to the coordinator at " << coordinator_;
  }
  last_plan_time_ = Clock::now();
  mailbox_.set_in_contact(true);
  heartbeat_timeout_ = absl::ToChronoNanoseconds(FromProto(plan.heartbeat_timeout()));
  hello_.set_coordinator_id(plan.has_assignment() ? plan.coordinator_id() : "");
  if (plan.assignment().has_generation()) peers_ = PeersFor(plan.assignment());
  mailbox_.Deliver(plan.has_assignment() ? &plan.assignment() : nullptr);
  released_ = plan.exit();
}

void Agent::OnSessionEnd(const absl::Status& status) {
  mailbox_.set_in_contact(false);
  std::string complaint;
  if (absl::IsFailedPrecondition(status)) {
    complaint = absl::StrCat("dropping the job: ", status.message());
    hello_.clear_coordinator_id();
    mailbox_.Deliver(nullptr);
  } else if (absl::IsUnavailable(status)) {
    complaint =
        absl::StrCat("waiting for the coordinator at ", coordinator_, ": ", status.message());
  } else {
    complaint =
        absl::StrCat("the coordinator at ", coordinator_, " ended the session: ", status.message());
  }
  if (complaint == std::exchange(last_complaint_, complaint)) return;
  ABSL_LOG(LEVEL(absl::IsFailedPrecondition(status) ? absl::LogSeverity::kError
                                                    : absl::LogSeverity::kWarning))
      << complaint;
}

}  // namespace muster
