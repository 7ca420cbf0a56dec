#include "worker/data/images/decode_queue.h"

#include <algorithm>
#include <chrono>

#include "common/base/status.h"
#include "worker/base/catch_errors.h"

namespace muster {

void DecodeQueue::Enqueue(const std::shared_ptr<Task>& task, bool is_urgent) {
  while (std::ssize(threads_) < options_.threads) {
    threads_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
  }
  is_urgent ? queue_.push_front(task) : queue_.push_back(task);
  queued_.notify_one();
}

void DecodeQueue::Prefetch(std::span<const int64_t> rows, Augmented epoch) {
  const Lock lock(mutex_);
  if (ahead_.size() + rows.size() > options_.capacity) {
    // These were for steps that another worker has taken in the end.
    std::erase_if(ahead_, [&](const auto& entry) {
      return std::cmp_greater(taken_ - entry.second->asked_at, 2 * options_.capacity);
    });
  }
  for (const int64_t row : rows) {
    const Key key(row, epoch);
    auto found = ahead_.find(key);
    if (found == ahead_.end()) {
      if (ahead_.size() >= options_.capacity) return;
      found = ahead_.emplace(key, std::make_shared<Task>(key)).first;
      Enqueue(found->second, /*is_urgent=*/false);
    }
    found->second->asked_at = taken_;
  }
}

void DecodeQueue::Serve(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (queued_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const std::shared_ptr<Task> task = queue_.front().lock();
    queue_.pop_front();
    if (task != nullptr && task->state == Task::kQueued) Run(*task, lock);
  }
}

void DecodeQueue::Run(Task& task, Lock& lock) {
  task.state = Task::kRunning;
  if (task.pixels.empty() && !spare_.empty()) {
    task.pixels = std::move(spare_.back());
    spare_.pop_back();
  }
  lock.unlock();
  task.outcome = CatchErrors([&] {
    task.pixels.resize(options_.image_bytes);
    return options_.decode(task.key.first, task.key.second, task.pixels.data());
  });
  lock.lock();
  task.state = Task::kDone;
  done_.notify_all();
}

absl::Status DecodeQueue::Await(const std::shared_ptr<Task>& task, const Patience& patience,
                                Lock& lock) {
  constexpr std::chrono::milliseconds kPause(200);
  const auto is_done = [&] { return task->state == Task::kDone; };
  absl::Status trouble;
  for (;;) {
    if (done_.wait_for(lock, kPause, is_done)) {
      if (!absl::IsUnavailable(task->outcome) || patience == nullptr) return task->outcome;
      trouble = task->outcome;
      done_.wait_for(lock, kPause, [] { return false; });
      task->state = Task::kQueued;
      Enqueue(task, /*is_urgent=*/true);
    }
    lock.unlock();
    const bool waits_on = patience == nullptr || patience(trouble);
    lock.lock();
    if (!waits_on) return trouble.ok() ? absl::UnavailableError("gave up reading images") : trouble;
  }
}

absl::Status DecodeQueue::Take(std::span<const int64_t> rows, Augmented epoch,
                               const Patience& patience, uint8_t* pixels) {
  Lock lock(mutex_);
  taken_ += std::ssize(rows);
  std::vector<std::shared_ptr<Task>> tasks(rows.size());
  for (size_t at = rows.size(); at-- > 0;) {
    const Key key(rows[at], epoch);
    const auto prefetched = ahead_.extract(key);
    tasks[at] = prefetched ? prefetched.mapped() : std::make_shared<Task>(key);
    if (tasks[at]->state == Task::kQueued) Enqueue(tasks[at], /*is_urgent=*/true);
  }
  for (const std::shared_ptr<Task>& task : tasks) {
    if (options_.callers_help && task->state == Task::kQueued) Run(*task, lock);
  }
  for (const std::shared_ptr<Task>& task : tasks)
    MUSTER_RETURN_IF_ERROR(Await(task, patience, lock));

  lock.unlock();
  for (const std::shared_ptr<Task>& task : tasks)
    pixels = std::ranges::copy(task->pixels, pixels).out;
  lock.lock();
  for (const std::shared_ptr<Task>& task : tasks) {
    if (spare_.size() + ahead_.size() < options_.capacity)
      spare_.push_back(std::move(task->pixels));
  }
  return absl::OkStatus();
}

void DecodeQueue::Clear() {
  const Lock lock(mutex_);
  ahead_.clear();
  spare_.clear();
}

}  // namespace muster
