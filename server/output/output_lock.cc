#include "server/output/output_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>

#include <absl/time/clock.h>

#include "common/files.h"
#include "common/output_layout.h"
#include "common/status.h"

namespace muster {
namespace {

// A job that has just ended lets go a moment later.
constexpr absl::Duration kPatience = absl::Milliseconds(500);

std::mutex locks_mutex;
std::map<std::string, int> locks;  // Descriptors by job uid.

bool IsLocked(const std::string& folder) {
  if (!IsFolder(folder)) return false;
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

}  // namespace

absl::Status LockOutput(const std::string& output, const std::string& job_uid) {
  const std::string own = layout::WorkFolder(job_uid);
  const int descriptor = open(JoinPath(output, own).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, output);
  flock(descriptor, LOCK_EX);
  {
    const std::scoped_lock lock(locks_mutex);
    locks[job_uid] = descriptor;
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(output));
  const absl::Time deadline = absl::Now() + kPatience;
  for (const std::string& name : names) {
    if (name == own || !name.starts_with(layout::WorkFolder(""))) continue;
    while (IsLocked(JoinPath(output, name))) {
      if (absl::Now() > deadline) return Refused("another job is using ", output);
      absl::SleepFor(absl::Milliseconds(5));
    }
  }
  return absl::OkStatus();
}

void UnlockOutput(const std::string& job_uid) {
  const std::scoped_lock lock(locks_mutex);
  if (const auto held = locks.extract(job_uid)) close(held.mapped());
}

}  // namespace muster
