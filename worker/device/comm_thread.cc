#include "worker/device/comm_thread.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include "worker/base/catch_errors.h"

namespace muster {

CommThread::CommThread(const Backend* backend, int device) : backend_(backend), device_(device) {}

CommThread::~CommThread() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
}

int64_t CommThread::Post(std::function<absl::Status()> call) {
  if (!thread_.joinable()) thread_ = std::jthread([this] { Serve(); });
  const absl::MutexLock lock(mutex_);
  calls_.push_back(std::move(call));
  return ++posted_;
}

absl::Status CommThread::Await(int64_t ticket) {
  const auto reached = [&] {
    mutex_.AssertReaderHeld();
    return done_ >= ticket || !status_.ok();
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&reached));
  return status_;
}

void CommThread::Serve() {
  backend_->EnterDevice(device_);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const auto has_work = [&] {
    mutex_.AssertReaderHeld();
    return closing_ || (!calls_.empty() && status_.ok());
  };
  while (true) {
    std::function<absl::Status()> call;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      if (closing_) return;
      call = std::move(calls_.front());
      calls_.pop_front();
    }
    const absl::Status status = CatchErrors(call);
    call = nullptr;
    const absl::MutexLock lock(mutex_);
    status_ = status;
    ++done_;
  }
}

std::unique_ptr<CommQueue> MakeCommQueue(const Backend& backend, int device,
                                         Collective& collective) {
  if (auto queue = backend.MakeCommQueue(device, collective)) return queue;
  return std::make_unique<CommThread>(&backend, device);
}

}  // namespace muster
