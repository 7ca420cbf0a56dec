#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/cli/child.h"

namespace muster {

// A coordinator and workers as processes on loopback, for as long as this object lives. For one
// thread alone.
class LocalCluster {
 public:
  // One worker for each list of flags. `http` is for the coordinator, and may be empty.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(
      std::vector<std::vector<std::string>> worker_flags, const std::string& http);
  ~LocalCluster();

  const std::string& address() const { return address_; }
  // HOST:PORT of the dashboard; empty if there is none.
  const std::string& http() const { return http_; }

  // Restarts a dead coordinator, and dead workers as far as needed to have `min_workers`. Fails
  // if a process cannot start, or they keep dying.
  absl::Status Supervise(int min_workers);

 private:
  LocalCluster() = default;
  absl::Status StartCoordinator();
  absl::Status StartWorker(size_t index);
  absl::Status AllowRestart(const std::string& who, int exit_status);

  std::string state_dir_;
  std::string address_ = "127.0.0.1:0";
  std::string http_;
  std::vector<std::vector<std::string>> worker_flags_;
  std::unique_ptr<Child> coordinator_;
  std::vector<std::unique_ptr<Child>> workers_;
  std::vector<absl::Time> recent_restarts_;
};

}  // namespace muster
