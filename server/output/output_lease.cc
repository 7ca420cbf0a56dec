#include "server/output/output_lease.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kRenewalInterval(10);
constexpr absl::Duration kTerm = absl::Seconds(30);
// A job that has just ended lets go a moment later.
constexpr absl::Duration kPatience = absl::Seconds(3);
constexpr absl::Duration kPollInterval = absl::Milliseconds(100);

std::mutex renewers_mutex;

// By job uid.
std::map<std::string, std::jthread>& Renewers() {
  static auto* const renewers = new std::map<std::string, std::jthread>();
  return *renewers;
}

std::string LeaseIn(const std::string& output, const std::string& work_folder) {
  return JoinPath(JoinPath(output, work_folder), "lease");
}

void Renew(const std::stop_token& stop, const std::string& lease, const std::string& job_uid) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  do {
    // While the store fails, no other job can take the output either.
    WriteFile(lease, job_uid).IgnoreError();
  } while (!stopped.wait_for(lock, stop, kRenewalInterval, [&] { return stop.stop_requested(); }));
}

// Each job writes before it looks, so of two that start together at least one sees the other. Both
// times come from the store's clock.
absl::Status CheckOtherLeases(const std::string& output, const std::string& own) {
  MUSTER_ASSIGN_OR_RETURN(const FileFacts ours, Examine(LeaseIn(output, own)));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(output));
  const absl::Time deadline = absl::Now() + kPatience;
  for (const std::string& name : names) {
    while (name != own && name.starts_with(layout::WorkFolder(""))) {
      MUSTER_ASSIGN_OR_RETURN(const FileFacts theirs, Examine(LeaseIn(output, name)));
      if (!theirs.exists() || theirs.modified + kTerm < ours.modified) break;
      if (absl::Now() > deadline) {
        return Refused("another job is using ", output,
                       "; if its coordinator is gone, try again in ", absl::FormatDuration(kTerm));
      }
      absl::SleepFor(kPollInterval);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RetakeLease(const std::string& output, const std::string& job_uid) {
  const std::string own = layout::WorkFolder(job_uid);
  MUSTER_RETURN_IF_ERROR(WriteFile(LeaseIn(output, own), job_uid));
  MUSTER_RETURN_IF_ERROR(CheckOtherLeases(output, own));
  RenewLease(output, job_uid);
  return absl::OkStatus();
}

absl::Status TakeLease(const std::string& output, const std::string& job_uid) {
  const absl::Status status = RetakeLease(output, job_uid);
  if (!status.ok()) Remove(JoinPath(output, layout::WorkFolder(job_uid))).IgnoreError();
  return status;
}

void RenewLease(const std::string& output, const std::string& job_uid) {
  const std::scoped_lock lock(renewers_mutex);
  Renewers().try_emplace(job_uid, Renew, LeaseIn(output, layout::WorkFolder(job_uid)), job_uid);
}

void StopRenewingLease(const std::string& job_uid) {
  std::unique_lock lock(renewers_mutex);
  const auto joined_on_return = Renewers().extract(job_uid);
  lock.unlock();
}

}  // namespace muster
