#pragma once

#include <memory>
#include <numeric>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace muster {

// Where the workers of one group leave messages for each other while they connect.
class KeyStore {
 public:
  virtual ~KeyStore() = default;
  virtual absl::Status Set(const std::string& key, const std::string& value) = 0;
  // Waits until the key is set, or the group is aborted.
  virtual absl::StatusOr<std::string> Get(const std::string& key) = 0;
  // Gives the key's value number `index` of `count`, waits for the others, and returns all in
  // order. Any workers may take part, each with an index of its own. A key serves only once: it is
  // an error to come with another count, or with another value for an index.
  virtual absl::StatusOr<std::vector<std::string>> AllGather(const std::string& key, int index,
                                                             int count,
                                                             const std::string& value) = 0;
};

// Returns a view of `store` that puts `prefix` before every key. Groups that share a store need
// prefixes of which none starts with another, such as "group 1/" and "group 12/".
std::shared_ptr<KeyStore> WithPrefix(std::shared_ptr<KeyStore> store, std::string prefix);

// What a worker needs to join a group.
struct GroupPlan {
  // How many devices each worker has, in rank order.
  std::vector<int> device_counts;
  int worker = 0;
  // The address at which its peers can reach this worker.
  std::string host;
  std::shared_ptr<KeyStore> store;
  // Known to the members alone. If it is empty, their messages travel in the clear.
  std::string secret;
  // Whether only this worker's user, and root, may connect to it.
  bool own_user_only = false;
  // Ends the connecting, and every wait for another worker, with an error.
  std::stop_token abort;
  // Whether the devices stay in the group that they have just joined, beside this one.
  bool is_second = false;

  int workers() const { return static_cast<int>(device_counts.size()); }
  int FirstRankOf(int index) const {
    return std::accumulate(device_counts.begin(), device_counts.begin() + index, 0);
  }
  int size() const { return FirstRankOf(workers()); }
};

inline absl::Status GroupAborted() { return absl::AbortedError("the group was aborted"); }

}  // namespace muster
