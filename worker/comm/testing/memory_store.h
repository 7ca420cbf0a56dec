#pragma once

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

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

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& key, int index, int count,
                                                     const std::string& value) override {
    std::unique_lock lock(mutex_);
    auto& given = gathered_.try_emplace(key, count).first->second;
    if (std::ssize(given) != count || given.at(index).value_or(value) != value) {
      return absl::FailedPreconditionError("key " + key + " is in use by another meeting");
    }
    given[index] = value;
    changed_.notify_all();
    const auto all_came = [&] {
      return std::ranges::count(given, std::optional<std::string>()) == 0;
    };
    if (!changed_.wait(lock, abort_, all_came)) return GroupAborted();
    std::vector<std::string> values(count);
    std::ranges::transform(given, values.begin(), [](const auto& each) { return *each; });
    return values;
  }

 private:
  std::stop_token abort_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::string> values_;
  std::map<std::string, std::vector<std::optional<std::string>>> gathered_;
};

}  // namespace muster
