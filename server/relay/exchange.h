#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include "muster/protocol/v1/parameter_relay.pb.h"

namespace muster {

// One sum or copy among the members of a generation. Pieces are added as they come, so it holds
// one result whatever their number. It adds doubles, in which the order of arrival almost never
// shows once the sum is a float again. For any number of threads.
class Exchange {
 public:
  // A waiter is called exactly once.
  using Waiter = std::function<void(const absl::Status&)>;

  // `call` is that of any member.
  Exchange(protocol::v1::Call call, int members) : call_(std::move(call)), joined_(members) {}

  // Refuses a call that does not fit the others'.
  absl::Status Join(const protocol::v1::Call& call);
  int64_t pieces() const;
  absl::Status Add(int64_t piece, std::string_view bytes);
  // Says that a member has added all that it sends. `waiter` is called once all members have.
  void Arrive(Waiter waiter);
  absl::Status Read(int64_t piece, int rank, protocol::v1::ExchangeResponse& response) const;
  // Frees the result, and fails the waiters and all later calls.
  void Fail(const absl::Status& status);

  int64_t held_bytes() const;

 private:
  int64_t ValuesIn(int64_t piece) const;
  int64_t BytesIn(int64_t piece) const;

  const protocol::v1::Call call_;
  mutable absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> joined_ ABSL_GUARDED_BY(mutex_);
  std::vector<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  // The result is in one of these two, by the kind of call.
  std::vector<double> sum_ ABSL_GUARDED_BY(mutex_);
  std::vector<char> copy_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
