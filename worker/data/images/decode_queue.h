#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "worker/data/image_rows.h"

namespace muster {

// Decodes rows on threads of its own, and keeps each until it is taken. For any number of threads.
class DecodeQueue {
 public:
  struct Options {
    size_t image_bytes;
    // How many images may be kept ahead, beyond those that a caller of Take waits for.
    size_t capacity;
    int threads;
    // Whether a caller of Take decodes too. It cannot while that may wait for a store.
    bool callers_help;
    // It must be a pure function of the row and the epoch.
    std::function<absl::Status(int64_t row, Augmented epoch, uint8_t* pixels)> decode;
  };

  explicit DecodeQueue(Options options) : options_(std::move(options)) {}

  // Leaves out the rows for which there is no room.
  void Prefetch(std::span<const int64_t> rows, Augmented epoch);

  // Waits for the rows. An UNAVAILABLE one is tried again for as long as `patience` allows, and not
  // at all if that is null.
  absl::Status Take(std::span<const int64_t> rows, Augmented epoch, const Patience& patience,
                    uint8_t* pixels);

  // Drops all that nobody waits for.
  void Clear();

 private:
  using Key = std::pair<int64_t, Augmented>;

  struct Task {
    enum State : uint8_t { kQueued, kRunning, kDone };

    Key key;
    State state = kQueued;
    // The value of `taken_` when it was last asked for.
    int64_t asked_at = 0;
    absl::Status outcome;
    std::vector<uint8_t> pixels;
  };
  using Lock = std::unique_lock<std::mutex>;

  void Enqueue(const std::shared_ptr<Task>& task, bool is_urgent);
  void Serve(const std::stop_token& stop);
  void Run(Task& task, Lock& lock);
  absl::Status Await(const std::shared_ptr<Task>& task, const Patience& patience, Lock& lock);

  const Options options_;
  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::condition_variable done_;
  // The rows that were prefetched and are not yet taken.
  std::map<Key, std::shared_ptr<Task>> ahead_;
  // It may also have tasks that a caller has run, or that have been dropped.
  std::deque<std::weak_ptr<Task>> queue_;
  // Memory of images that were taken, whose pages are mapped already.
  std::vector<std::vector<uint8_t>> spare_;
  int64_t taken_ = 0;
  // Last, so that they end first. They start with the first task.
  std::vector<std::jthread> threads_;
};

}  // namespace muster
