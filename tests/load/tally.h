#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include <absl/synchronization/mutex.h>

namespace muster::load {

// What the stand-ins of one process have done. For any thread.
class Tally {
 public:
  explicit Tally(int stand_ins) : stand_ins_(stand_ins) {}

  // Once all have reached a milestone, prints it with the time and the counts, as a line of JSON.
  void Reach(const std::string& milestone, int64_t generation);

  std::atomic<int64_t> reports = 0;
  std::atomic<int64_t> plans = 0;
  // Plans that list a generation's members.
  std::atomic<int64_t> member_lists = 0;
  std::atomic<int64_t> key_calls = 0;
  // Of all answers to those calls.
  std::atomic<int64_t> key_bytes = 0;
  // Of the latest plan with such a list, and of the latest without one to a member that trains.
  std::atomic<int64_t> member_list_bytes = 0;
  std::atomic<int64_t> plan_bytes = 0;

 private:
  const int stand_ins_;
  absl::Mutex mutex_;
  std::map<std::pair<std::string, int64_t>, int> reached_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster::load
