#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include "server/relay/exchange.h"

namespace muster {

// The exchanges that are under way. Each lives as long as a member holds it.
class Exchanges {
 public:
  // How many members a generation has, or 0 if it is not running.
  using Members = std::function<int(const std::string& job_uid, int64_t generation)>;

  explicit Exchanges(Members members) : members_(std::move(members)) {}

  // Also fails those of generations that are over, which a vanished worker may still hold.
  absl::StatusOr<std::shared_ptr<Exchange>> Join(const protocol::v1::Call& call);

 private:
  Members members_;
  absl::Mutex mutex_;
  // By job, generation and number.
  std::map<std::tuple<std::string, int64_t, int64_t>, std::weak_ptr<Exchange>> open_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
