#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "worker/comm/group_plan.h"

namespace muster {

// Lets workers that are threads of one process find each other.
class MemoryStore final : public KeyStore {
 public:
  explicit MemoryStore(std::stop_token abort) : abort_(std::move(abort)) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    if (!changed_.wait(lock, abort_, [&] { return values_.contains(key); })) return GroupAborted();
    return values_[key];
  }

 private:
  std::stop_token abort_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::string> values_;
};

}  // namespace muster
