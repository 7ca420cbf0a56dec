#include "server/cli/train.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>

#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include "common/base/address.h"
#include "common/base/status.h"
#include "common/machine/limits.h"
#include "common/machine/process.h"
#include "common/protocol/job_state.h"
#include "server/cli/follow.h"
#include "server/cli/format.h"
#include "server/cli/local_cluster.h"
#include "server/core/spec_update.h"

namespace muster {
namespace {

constexpr std::chrono::milliseconds kPollInterval(10);

std::atomic<bool> interrupted = false;

absl::Status Interrupted() { return absl::CancelledError("interrupted"); }

// Where the lines for people go.
std::ostream& Messages(const TrainArguments& arguments) {
  return arguments.json ? std::cerr : std::cout;
}

absl::Status Show(const TrainArguments& arguments, const Client& client, const std::string& name,
                  const std::stop_token& stop) {
  return arguments.json ? FollowAsJson(client, name, stop) : Follow(client, name, stop);
}

absl::Status CheckHttp(const std::string& http) {
  if (http.empty()) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const Address address, ParseAddress(http));
  if (IsLoopback(address.host)) return absl::OkStatus();
  return Invalid("muster train has no credentials, so it serves only on loopback, as in 127.0.0.1:",
                 address.port, "; forward that port, or run muster-coordinator yourself");
}

// Returns how many workers to start.
absl::StatusOr<int> FitWorkerRange(int asked, v1::JobSpec& spec) {
  v1::WorkerRange& range = *spec.mutable_workers();
  const int group = spec.group().workers();
  const int count = asked > 0 ? asked : std::max({range.min(), group, 1});
  if (group > count) return Invalid("group.workers is ", group, ", but --workers is ", count);
  if (range.min() > count)
    return Invalid("workers.min is ", range.min(), ", but --workers is ", count);
  if (count > kMaxLocalWorkers)
    return Invalid("muster train starts at most ", kMaxLocalWorkers, " workers, not ", count);
  if (!range.has_max()) range.set_max(count);
  if (!range.has_min()) range.set_min(std::min(count, range.max()));
  return count;
}

// Workers on one machine share out its GPUs, or its cores and memory.
std::vector<std::vector<std::string>> WorkerFlags(const TrainArguments& arguments, int count) {
  const bool one_device_each = arguments.devices.empty() && (arguments.workers > 0 || count > 1);
  const int devices_each = 1 + static_cast<int>(std::ranges::count(arguments.devices, ','));
  int threads = arguments.threads;
  if (threads == 0 && count > 1) threads = std::max(AvailableCores() / count / devices_each, 1);
  std::vector<std::vector<std::string>> all(count);
  for (int index = 0; index < count; ++index) {
    const std::string devices = one_device_each ? absl::StrCat("auto:", index) : arguments.devices;
    if (!devices.empty()) all[index].push_back("--devices=" + devices);
    if (count > 1) all[index].push_back(absl::StrCat("--memory=", AvailableMemory() / count));
    if (threads > 0) all[index].push_back(absl::StrCat("--threads=", threads));
  }
  return all;
}

absl::Status AwaitWorkers(LocalCluster& cluster, const Client& client, int count) {
  while (!interrupted) {
    MUSTER_RETURN_IF_ERROR(cluster.Supervise(count));
    MUSTER_ASSIGN_OR_RETURN(const auto pool,
                            client.Call(&Client::Jobs::ListWorkers, v1::ListWorkersRequest()));
    if (std::ranges::count(pool.workers(), v1::Worker::IDLE, &v1::Worker::state) >= count)
      return absl::OkStatus();
    absl::SleepFor(absl::FromChrono(kPollInterval));
  }
  return Interrupted();
}

std::string ResumeCommand(const TrainArguments& arguments, const v1::Job& created,
                          const v1::Job& saved) {
  std::vector<std::string> words = {"muster", "train", arguments.job.file};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  add("--workers", arguments.workers > 0 ? absl::StrCat(arguments.workers) : "");
  add("--devices", arguments.devices);
  add("--threads", arguments.threads > 0 ? absl::StrCat(arguments.threads) : "");
  add("--http", arguments.http);
  add("--output", arguments.job.output);
  for (const std::string& setting : arguments.job.settings) add("--set", setting);
  for (const std::string& setting : SteeredSettings(created.spec(), saved.spec()))
    add("--set", setting);
  add("--resume-from", saved.checkpoint().path());
  std::ranges::transform(words, words.begin(), ShellWord);
  return absl::StrJoin(words, " ");
}

// The workers end with this process, so it stays for as long as they hold what cannot be saved.
absl::StatusOr<v1::Job> SaveOnceItCan(const Client& client, const std::string& name,
                                      std::ostream& messages) {
  for (bool first = true;; first = false) {
    absl::StatusOr<v1::Job> saved = client.CallOn(&Client::Jobs::CheckpointJob, name);
    if (saved.ok()) return saved;
    const absl::StatusOr<v1::Job> job = client.CallOn(&Client::Jobs::GetJob, name);
    if (!job.ok() || job->output_error().empty()) return saved;
    if (first) messages << "waiting for the output: " << job->output_error() << "\n" << std::flush;
    absl::SleepFor(absl::Seconds(1));
  }
}

absl::Status SaveAndStop(const TrainArguments& arguments, const Client& client,
                         const v1::Job& created, const std::stop_token& stop) {
  const std::string& name = created.name();
  std::ostream& messages = Messages(arguments);
  messages << "interrupted: saving a checkpoint (interrupt again to quit at once)\n" << std::flush;
  const auto paused = client.CallOn(&Client::Jobs::PauseJob, name);
  // The job may have got to its end first.
  if (!paused.ok() || HasEnded(*paused)) return Show(arguments, client, name, stop);
  absl::Status status = Interrupted();
  if (paused->generation() > 0) {
    if (const auto saved = SaveOnceItCan(client, name, messages); !saved.ok()) {
      status = saved.status();
    } else if (arguments.json) {
      PrintJsonLine(*saved);
    } else {
      messages << "saved step " << saved->checkpoint().step() << "; to resume, run:\n  "
               << ResumeCommand(arguments, created, *saved) << "\n";
    }
  }
  status.Update(client.CallOn(&Client::Jobs::CancelJob, name).status());
  return status;
}

// Runs `work` on another thread, since only this one may restart processes. `work` must end once
// the cluster is gone and its token is stopped.
absl::Status Supervised(std::unique_ptr<LocalCluster>& cluster, int min_workers, bool interruptible,
                        const std::function<absl::Status(const std::stop_token&)>& work) {
  std::stop_source stop;
  auto outcome = std::async(std::launch::async, work, stop.get_token());
  while (outcome.wait_for(kPollInterval) != std::future_status::ready) {
    if (interruptible && interrupted) stop.request_stop();
    if (const absl::Status health = cluster->Supervise(min_workers); !health.ok()) {
      stop.request_stop();
      cluster.reset();
      return health;
    }
  }
  return outcome.get();
}

}  // namespace

absl::Status Train(const TrainArguments& arguments) {
  MUSTER_RETURN_IF_ERROR(At("--http", CheckHttp(arguments.http)));
  v1::CreateJobRequest request;
  MUSTER_ASSIGN_OR_RETURN(*request.mutable_spec(), ReadJob(arguments.job));
  if (request.spec().data().has_private_()) {
    return Invalid("data.private: needs the sites' own workers, so use muster submit");
  }
  MUSTER_ASSIGN_OR_RETURN(const int count,
                          FitWorkerRange(arguments.workers, *request.mutable_spec()));
  HandleStopSignals([](int signal) {
    if (interrupted.exchange(true)) std::_Exit(kSignalExitBase + signal);
  });

  MUSTER_ASSIGN_OR_RETURN(auto cluster,
                          LocalCluster::Start(WorkerFlags(arguments, count), arguments.http));
  MUSTER_ASSIGN_OR_RETURN(const Client client, Client::Connect(cluster->address()));
  MUSTER_RETURN_IF_ERROR(AwaitWorkers(*cluster, client, count));
  MUSTER_ASSIGN_OR_RETURN(const v1::Job created, client.Call(&Client::Jobs::CreateJob, request));
  std::ostream& messages = Messages(arguments);
  messages << "training " << created.name() << "; its coordinator is at " << cluster->address()
           << "\n";
  if (!cluster->http().empty()) {
    messages << "dashboard at http://" << cluster->http() << "/#" << created.name() << "\n";
  }
  messages << std::flush;

  const int min_workers = created.spec().workers().min();
  const absl::Status status = Supervised(
      cluster, min_workers, /*interruptible=*/true,
      [&](const std::stop_token& stop) { return Show(arguments, client, created.name(), stop); });
  if (!absl::IsCancelled(status)) return status;
  return Supervised(
      cluster, min_workers, /*interruptible=*/false,
      [&](const std::stop_token& stop) { return SaveAndStop(arguments, client, created, stop); });
}

}  // namespace muster
