#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "server/ordering/scanner.h"

namespace muster {

// Runs a Scanner for each lane of every job with a balancing ordering. Its callers do the work,
// under a lock for each job that no other part of the coordinator takes. It stores nothing: workers
// fetch its state for their own, and hand that back whenever they regroup.
class OrderServer {
 public:
  // A job's running generation; 0 if it has none now, and unset if it has ended.
  using Generation = std::function<std::optional<int64_t>(const std::string& job_uid)>;
  // Whether the caller has stopped waiting.
  using Abandoned = std::function<bool()>;

  // The most that a lane queues of steps that it cannot scan yet. Beyond it, their senders wait.
  static constexpr int64_t kMaxQueuedBytes = 32 << 20;

  explicit OrderServer(Generation generation) : generation_(std::move(generation)) {}

  absl::Status Open(const protocol::v1::OpenRequest& request, const stored::v1::Scan& scan);
  // Returns the norm of the job's running sums.
  absl::StatusOr<double> Feed(const protocol::v1::FeedRequest& request, const Abandoned& abandoned);
  absl::StatusOr<stored::v1::Scan> Collect(const protocol::v1::CollectRequest& request,
                                           const Abandoned& abandoned);
  void ForgetEndedJobs();

 private:
  struct Job;

  absl::StatusOr<std::shared_ptr<Job>> Find(const std::string& job_uid, bool create);

  Generation generation_;
  absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
