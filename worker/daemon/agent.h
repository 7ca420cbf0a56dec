#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include <absl/status/status.h>
#include <grpcpp/channel.h>

#include "muster/protocol/v1/session.pb.h"
#include "worker/job/mailbox.h"

namespace muster {

// A worker's connection to the coordinator: carries plans to the mailbox and reports from it, and
// connects again whenever it must.
class Agent {
 public:
  Agent(std::shared_ptr<grpc::Channel> channel, std::string coordinator, protocol::v1::Hello hello,
        Mailbox& mailbox)
      : channel_(std::move(channel)),
        coordinator_(std::move(coordinator)),
        hello_(std::move(hello)),
        mailbox_(mailbox) {}

  // Returns when the worker has been drained, or with an error that no retry can mend.
  absl::Status Run();

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status RunSession();
  void OnPlan(const protocol::v1::Plan& plan);
  void OnSessionEnd(const absl::Status& status);

  std::shared_ptr<grpc::Channel> channel_;
  std::string coordinator_;
  protocol::v1::Hello hello_;
  Mailbox& mailbox_;
  // Kept so that a retry does not repeat its complaint.
  std::string last_complaint_;

  std::atomic<bool> released_ = false;
  // The `peers` argument of ReportInterval, as of the latest generation.
  std::atomic<int> peers_ = 1;
  std::atomic<Clock::duration> heartbeat_timeout_ = Clock::duration(std::chrono::seconds(1));
  std::atomic<Clock::time_point> last_plan_time_;
};

}  // namespace muster
