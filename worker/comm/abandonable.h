#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include <absl/status/statusor.h>

#include "common/base/status.h"
#include "worker/base/catch_errors.h"
#include "worker/comm/group_plan.h"

namespace muster {

// Runs `connect` on a thread of its own and stops waiting for it on `abort`, since neither Gloo
// nor NCCL can be interrupted while it connects to a frozen peer. `connect` must own all that it
// uses, since it may outlive its caller by any time.
template <typename Result>
absl::StatusOr<Result> RunAbandonably(std::function<absl::StatusOr<Result>()> connect,
                                      const std::stop_token& abort) {
  struct Shared {
    std::mutex mutex;
    std::condition_variable_any done;
    std::optional<absl::StatusOr<Result>> result;
  };
  const auto shared = std::make_shared<Shared>();
  std::thread([shared, connect = std::move(connect)] {
    absl::StatusOr<Result> result;
    const absl::Status thrown = CatchErrors([&] {
      result = connect();
      return absl::OkStatus();
    });
    if (!thrown.ok()) result = At("cannot connect to the other workers", thrown);
    const std::scoped_lock lock(shared->mutex);
    shared->result = std::move(result);
    shared->done.notify_one();
  }).detach();

  std::unique_lock lock(shared->mutex);
  shared->done.wait(lock, abort, [&] { return shared->result.has_value(); });
  return std::move(shared->result).value_or(GroupAborted());
}

}  // namespace muster
