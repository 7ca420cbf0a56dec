// Tells ThreadSanitizer about Abseil's locks, which the prebuilt library does not. These
// definitions take the place of the library's, also for gRPC, and each calls the one that it hides.

#include <absl/synchronization/mutex.h>
#include <absl/synchronization/notification.h>
#include <sanitizer/tsan_interface.h>

#include "tests/sanitizers/hidden.h"

namespace {

using absl::synchronization_internal::KernelTimeout;
using muster::Hidden;

constexpr unsigned kWriter = 0;
constexpr unsigned kReader = __tsan_mutex_read_lock;

void Locked(absl::Mutex* mutex, unsigned how) {
  __tsan_mutex_pre_lock(mutex, how);
  __tsan_mutex_post_lock(mutex, how, 0);
}

void Unlocking(absl::Mutex* mutex, unsigned how) {
  __tsan_mutex_pre_unlock(mutex, how);
  __tsan_mutex_post_unlock(mutex, how);
}

// Abseil evaluates a condition with the mutex held, on any thread, where no call below sees it.
struct GuardedCondition {
  absl::Mutex* mutex;
  const absl::Condition& condition;

  bool operator()() const {
    __tsan_acquire(const_cast<GuardedCondition*>(this));
    __tsan_acquire(mutex);
    const bool holds = condition.Eval();
    __tsan_release(mutex);
    return holds;
  }
};

}  // namespace

void absl::Mutex::lock() {
  static auto* const hidden = Hidden<void(Mutex*)>();
  hidden(this);
  Locked(this, kWriter);
}

bool absl::Mutex::try_lock() {
  static auto* const hidden = Hidden<bool(Mutex*)>();
  const bool taken = hidden(this);
  if (taken) Locked(this, kWriter | __tsan_mutex_try_lock);
  return taken;
}

void absl::Mutex::unlock() {
  static auto* const hidden = Hidden<void(Mutex*)>();
  Unlocking(this, kWriter);
  hidden(this);
}

void absl::Mutex::lock_shared() {
  static auto* const hidden = Hidden<void(Mutex*)>();
  hidden(this);
  Locked(this, kReader);
}

void absl::Mutex::unlock_shared() {
  static auto* const hidden = Hidden<void(Mutex*)>();
  Unlocking(this, kReader);
  hidden(this);
}

bool absl::Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static auto* const hidden = Hidden<bool(Mutex*, const Condition&, KernelTimeout, bool)>();
  GuardedCondition guarded{this, cond};
  const Condition condition(&guarded);
  __tsan_release(&guarded);  // Another thread may evaluate what this one has just made.
  const bool holds = hidden(this, condition, t, write);
  Locked(this, write ? kWriter : kReader);
  return holds;
}

// Muster and gRPC wait only as writers. A reader that waited would be reported as a wrong unlock.
bool absl::Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static auto* const hidden = Hidden<bool(Mutex*, const Condition&, KernelTimeout)>();
  const GuardedCondition guarded{this, cond};
  const Condition condition(&guarded);
  Unlocking(this, kWriter);
  const bool holds = hidden(this, condition, t);
  Locked(this, kWriter);
  return holds;
}

bool absl::CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static auto* const hidden = Hidden<bool(CondVar*, Mutex*, KernelTimeout)>();
  Unlocking(mutex, kWriter);
  const bool timed_out = hidden(this, mutex, t);
  Locked(mutex, kWriter);
  return timed_out;
}

// Those who find a notification already made take no lock.
void absl::Notification::Notify() {
  static auto* const hidden = Hidden<void(Notification*)>();
  __tsan_release(&notified_yet_);
  hidden(this);
}

// ThreadSanitizer holds a signal back until its thread calls into the runtime, which a wait does
// not.
void absl::Notification::WaitForNotification() const {
  while (!WaitForNotificationWithTimeout(Milliseconds(50))) {
  }
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  static auto* const hidden = Hidden<bool(const Notification*, Duration)>();
  return hidden(this, timeout) && HasBeenNotified();
}
