#include "server/output/output_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>

#include <absl/time/clock.h>

#include "common/base/status.h"
#include "common/spec/output_layout.h"
#include "common/storage/files.h"

namespace muster {
namespace {

// A job that has just ended lets go a moment later.
constexpr absl::Duration kLockPatience = absl::Milliseconds(500);
constexpr absl::Duration kLockPollInterval = absl::Milliseconds(5);

std::mutex locks_mutex;
std::map<std::string, int> locks;  // Descriptors by job uid.

int OpenFolder(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

// Tries to take a lock, and says whether another's is in the way.
bool IsRefused(int descriptor, int kind) {
  return flock(descriptor, kind | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool IsLocked(const std::string& folder) {
  if (!IsFolder(folder)) return false;
  const int descriptor = OpenFolder(folder);
  if (descriptor < 0) return false;
  const bool locked = IsRefused(descriptor, LOCK_SH);
  close(descriptor);
  return locked;
}

}  // namespace

absl::Status LockWorkFolder(const std::string& output, const std::string& job_uid) {
  const int descriptor = OpenFolder(JoinPath(output, layout::WorkFolder(job_uid)));
  if (descriptor < 0) return absl::ErrnoToStatus(errno, output);
  // Whoever tests the lock holds it for a moment. One who keeps it has a copy of this job.
  const absl::Time deadline = absl::Now() + kLockPatience;
  while (IsRefused(descriptor, LOCK_EX) && absl::Now() < deadline)
    absl::SleepFor(kLockPollInterval);
  const std::scoped_lock lock(locks_mutex);
  locks[job_uid] = descriptor;
  return absl::OkStatus();
}

absl::Status LockOutput(const std::string& output, const std::string& job_uid) {
  MUSTER_RETURN_IF_ERROR(LockWorkFolder(output, job_uid));
  const std::string own = layout::WorkFolder(job_uid);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(output));
  const absl::Time deadline = absl::Now() + kLockPatience;
  for (const std::string& name : names) {
    if (name == own || !name.starts_with(layout::WorkFolder(""))) continue;
    while (IsLocked(JoinPath(output, name))) {
      if (absl::Now() > deadline) return Refused("another job is using ", output);
      absl::SleepFor(kLockPollInterval);
    }
  }
  return absl::OkStatus();
}

void UnlockOutput(const std::string& job_uid) {
  const std::scoped_lock lock(locks_mutex);
  if (const auto held = locks.extract(job_uid)) close(held.mapped());
}

}  // namespace muster
