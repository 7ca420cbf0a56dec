#include "tests/harness/scripted_faults.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include "common/machine/process.h"
#include "worker/daemon/daemon.h"
#include "worker/kernels/blas/sgemm.h"

namespace muster {
namespace {

// Waits until that many workers have left a mark in the folder MUSTER_MEETING.
void Meet(int workers) {
  const std::filesystem::path folder = absl::NullSafeStringView(std::getenv("MUSTER_MEETING"));
  std::filesystem::create_directories(folder / std::to_string(getpid()));
  while (std::distance(std::filesystem::directory_iterator(folder), {}) < workers) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

FaultActions more_actions;

void Act(const std::string& action) {
  if (more_actions.contains(action)) {
    more_actions.at(action)();
  } else if (action.starts_with("meet")) {
    Meet(std::stoi(action.substr(std::string_view("meet").size())));
  } else if (action == "kill") {
    raise(SIGKILL);
  } else if (action == "freeze") {
    raise(SIGSTOP);
  } else if (action == "hang") {
    // Only this thread, so the heartbeats go on.
    while (true) pause();
  } else if (action == "throw") {
    throw std::runtime_error("a scripted error");
  } else if (action == "term") {
    kill(getpid(), SIGTERM);
  } else {
    // "kill_soon" and "freeze_soon" strike while a large message is on its way.
    std::thread([signal = action == "kill_soon" ? SIGKILL : SIGSTOP] {
      absl::SleepFor(absl::Milliseconds(3));
      kill(getpid(), signal);
    }).detach();
  }
}

void Strike(Phase phase, int64_t step) {
  static const std::map<Phase, std::string> kNames = {
      {Phase::kForward, "forward"}, {Phase::kExchange, "exchange"},
      {Phase::kUpdate, "update"},   {Phase::kValidate, "validate"},
      {Phase::kConnect, "connect"}, {Phase::kHeal, "heal"},
      {Phase::kResult, "result"},   {Phase::kCheckpoint, "checkpoint"},
      {Phase::kGather, "gather"},   {Phase::kScatter, "scatter"},
      {Phase::kReshard, "reshard"}, {Phase::kCommit, "commit"}};
  static std::mutex mutex;
  static std::vector<std::string> faults = absl::StrSplit(
      absl::NullSafeStringView(std::getenv("MUSTER_FAULTS")), ',', absl::SkipEmpty());

  std::unique_lock lock(mutex);
  for (auto fault = faults.begin(); fault != faults.end(); ++fault) {
    const std::vector<std::string> parts = absl::StrSplit(*fault, ':');
    if (parts.at(0) != kNames.at(phase) ||
        (parts.at(1) != "any" && parts.at(1) != std::to_string(step)))
      continue;
    std::fprintf(stderr, "fault fired: %s\n", fault->c_str());
    faults.erase(fault);
    lock.unlock();
    Act(parts.at(2));
    if (parts.at(2).starts_with("meet")) Strike(phase, step);
    return;
  }
}

int Main(int argc, char** argv) { return RunWorkerDaemon(argc, argv, Strike); }

}  // namespace

int RunFaultyWorker(int argc, char** argv, FaultActions more) {
  kernels::OverrideSgemm();
  more_actions = std::move(more);
  return RunMain(Main, argc, argv);
}

}  // namespace muster
