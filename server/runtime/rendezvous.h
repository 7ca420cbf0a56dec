#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "muster/protocol/v1/worker_service.pb.h"

namespace muster {

// A thread-safe key-value store through which the members of a generation find each other.
class Rendezvous {
 public:
  using Key = protocol::v1::Key;
  // Called exactly once, with no lock of this class held.
  using Waiter = std::function<void(const absl::StatusOr<std::string>&)>;
  // An AllGatherResponse, which is encoded once for all who wait for it.
  using Gathered = std::shared_ptr<const std::string>;
  using GatherWaiter = std::function<void(const absl::StatusOr<Gathered>&)>;

  // These three give ABORTED unless the key's generation is the one that its job has open.
  absl::Status Set(const Key& key, const std::string& value);
  void Get(const Key& key, Waiter waiter);
  void AllGather(const protocol::v1::AllGatherRequest& request, GatherWaiter waiter);
  // Returns the generation's secret: random bytes that are drawn for it and kept only in memory.
  // The caller must give them only to its members. ABORTED unless the generation is open.
  absl::StatusOr<std::string> Secret(const std::string& job_uid, int64_t generation);

  // Forgets the keys of the job's other generation, and fails their waiters. 0 opens none.
  void Open(const std::string& job_uid, int64_t generation);
  // Forgets the keys of all jobs, fails their waiters, and opens no generation from then on.
  void Stop();

 private:
  struct Entry {
    std::optional<std::string> value;
    std::vector<Waiter> waiters;
  };
  // The values of one key of AllGather.
  struct Gathering {
    int count = 0;
    std::map<int, std::string> values;
    size_t bytes = 0;
    std::vector<GatherWaiter> waiters;
    // Null until all values are there.
    Gathered answer;
  };
  // The keys and the secret of one job's open generation.
  struct Meeting {
    int64_t generation = 0;
    std::map<std::string, Entry> entries;
    std::map<std::string, Gathering> gatherings;
    size_t gathered_values = 0;
    std::string secret;
  };

  absl::StatusOr<Meeting*> MeetingOf(const std::string& job_uid, int64_t generation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds the request's value to its key. After an error, nothing has changed.
  absl::StatusOr<Gathering*> Contribute(const protocol::v1::AllGatherRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Entry*> EntryOf(const Key& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void FailWaiters(const Meeting& meeting);

  absl::Mutex mutex_;
  // By job uid.
  std::map<std::string, Meeting> meetings_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace muster
