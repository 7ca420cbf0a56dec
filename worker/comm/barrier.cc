#include "worker/comm/barrier.h"

#include <chrono>
#include <thread>

namespace muster {
namespace {

// Waking a sleeping thread takes about as long as a small model's step, so a thread first polls.
// It yields while it does, in case the devices outnumber the cores.
constexpr std::chrono::microseconds kPollTime(2000);

}  // namespace

bool Barrier::AllArrive() {
  const uint32_t start = state_.load(std::memory_order_acquire);
  if ((start & kLeft) != 0) return false;
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == threads_) {
    arrived_.store(0, std::memory_order_relaxed);
    state_.fetch_add(kRound, std::memory_order_seq_cst);
    state_.notify_all();
    return true;
  }
  const auto poll_end = std::chrono::steady_clock::now() + kPollTime;
  while (true) {
    const uint32_t state = state_.load(std::memory_order_acquire);
    if (state != start) return (state & ~kLeft) != start;
    if (std::chrono::steady_clock::now() < poll_end) {
      std::this_thread::yield();
    } else {
      state_.wait(start, std::memory_order_acquire);
    }
  }
}

void Barrier::Leave() {
  state_.fetch_or(kLeft, std::memory_order_seq_cst);
  state_.notify_all();
}

}  // namespace muster
