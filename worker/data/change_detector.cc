#include "worker/data/change_detector.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <utility>

#include "common/base/status.h"

namespace muster {
namespace {

std::atomic<int64_t> lost_pages = 0;
thread_local bool reads_mapped_data = false;
const auto kPageBytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));

void OnBusError(int number, siginfo_t* info, void* /*context*/) {
  char* const address = static_cast<char*>(info->si_addr);
  char* const page = address - (reinterpret_cast<uintptr_t>(address) % kPageBytes);
  // First, so that no thread sees the zeros and then the old count.
  ++lost_pages;
  const bool replaced =
      reads_mapped_data && info->si_code == BUS_ADRERR &&
      mmap(page, kPageBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page;
  if (replaced) return;
  signal(number, SIG_DFL);
  raise(number);
}

bool InstallHandler() {
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGBUS, &action, nullptr) == 0;
}

}  // namespace

ChangeDetector::Reading::Reading() : outer_(std::exchange(reads_mapped_data, true)) {
  [[maybe_unused]] static const bool installed = InstallHandler();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

ChangeDetector::Reading::~Reading() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  reads_mapped_data = outer_;
}

ChangeDetector::ChangeDetector(std::string path, int descriptor)
    : path_(std::move(path)), lost_pages_at_first_(lost_pages) {
  fstat(descriptor, &at_first_);
}

absl::Status ChangeDetector::Check(int descriptor) const {
  struct stat now{};
  const int error = descriptor >= 0 ? fstat(descriptor, &now) : stat(path_.c_str(), &now);
  // A file that was removed, or replaced by a rename, stays mapped as it was.
  if (error != 0 || now.st_ino != at_first_.st_ino) return absl::OkStatus();
  if (now.st_size == at_first_.st_size && now.st_mtim.tv_sec == at_first_.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == at_first_.st_mtim.tv_nsec) {
    return absl::OkStatus();
  }
  return Refused(path_, ": was changed while the job read it");
}

absl::Status ChangeDetector::CheckNoPageLost() const {
  if (lost_pages == lost_pages_at_first_) return absl::OkStatus();
  return Refused(path_, ": a part of it, or of another data file, could not be read");
}

}  // namespace muster
