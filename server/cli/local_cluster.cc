#include "server/cli/local_cluster.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/machine/process.h"

namespace muster {
namespace {

constexpr size_t kMaxRestartsPerProcess = 3;
constexpr absl::Duration kRestartWindow = absl::Minutes(10);

std::string WorkerName(size_t index) { return absl::StrCat("worker-", index); }

}  // namespace

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(
    std::vector<std::vector<std::string>> worker_flags, const std::string& http) {
  std::string state_dir = std::filesystem::temp_directory_path() / "muster-XXXXXX";
  if (mkdtemp(state_dir.data()) == nullptr) return absl::ErrnoToStatus(errno, state_dir);
  std::unique_ptr<LocalCluster> cluster(new LocalCluster());
  cluster->state_dir_ = state_dir;
  cluster->http_ = http;
  cluster->workers_.resize(worker_flags.size());
  cluster->worker_flags_ = std::move(worker_flags);
  MUSTER_RETURN_IF_ERROR(cluster->StartCoordinator());
  for (size_t index = 0; index < cluster->workers_.size(); ++index)
    MUSTER_RETURN_IF_ERROR(cluster->StartWorker(index));
  return cluster;
}

LocalCluster::~LocalCluster() {
  workers_.clear();
  // It may still be tidying the output.
  if (coordinator_ != nullptr) coordinator_->Terminate();
  coordinator_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(state_dir_, ignored);
}

absl::Status LocalCluster::StartCoordinator() {
  std::vector<std::string> flags = {"--listen", address_, "--state-dir", state_dir_, "--quiet"};
  if (!http_.empty()) flags.push_back("--http=" + http_);
  MUSTER_ASSIGN_OR_RETURN(coordinator_, Child::Start("muster-coordinator", std::move(flags),
                                                     /*read_output=*/true));
  const std::string line = coordinator_->ReadLine();
  if (line.empty()) return Refused("the coordinator could not start");
  address_ = absl::StripPrefix(line, "listening on ");
  if (!http_.empty()) http_ = absl::StripPrefix(coordinator_->ReadLine(), "dashboard at http://");
  return absl::OkStatus();
}

absl::Status LocalCluster::StartWorker(size_t index) {
  std::vector<std::string> flags = worker_flags_[index];
  flags.insert(flags.end(), {"--coordinator", address_, "--name", WorkerName(index), "--quiet"});
  MUSTER_ASSIGN_OR_RETURN(workers_[index],
                          Child::Start("muster-worker", std::move(flags), /*read_output=*/false));
  return absl::OkStatus();
}

absl::Status LocalCluster::AllowRestart(const std::string& who, int exit_status) {
  // It has said why on standard error, and would only say so again.
  if (WIFEXITED(exit_status) && WEXITSTATUS(exit_status) != 0 &&
      WEXITSTATUS(exit_status) != kRestartMeExitStatus)
    return Refused(who, " stopped with an error");
  std::erase_if(recent_restarts_,
                [](absl::Time time) { return absl::Now() - time > kRestartWindow; });
  recent_restarts_.push_back(absl::Now());
  if (recent_restarts_.size() <= kMaxRestartsPerProcess * (workers_.size() + 1))
    return absl::OkStatus();
  return Refused(who, " keeps dying: ",
                 WIFSIGNALED(exit_status) ? strsignal(WTERMSIG(exit_status)) : "it exits");
}

absl::Status LocalCluster::Supervise(int min_workers) {
  if (const std::optional<int> status = coordinator_->Poll()) {
    MUSTER_RETURN_IF_ERROR(AllowRestart("the coordinator", *status));
    MUSTER_RETURN_IF_ERROR(StartCoordinator());
  }
  auto alive = std::ranges::count_if(workers_, [](const auto& worker) { return !worker->Poll(); });
  for (size_t index = 0; index < workers_.size() && alive < min_workers; ++index) {
    if (const std::optional<int> status = workers_[index]->Poll()) {
      MUSTER_RETURN_IF_ERROR(AllowRestart(WorkerName(index), *status));
      MUSTER_RETURN_IF_ERROR(StartWorker(index));
      ++alive;
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
