#include "common/storage/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "common/base/status.h"

namespace muster {

absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t index)> request) {
  std::vector<absl::Status> outcomes(count);
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    for (size_t index = next++; index < count; index = next++) {
      outcomes[index] = request(index);
      if (!outcomes[index].ok()) next = count;
    }
  };
  {
    std::vector<std::jthread> threads;
    while (threads.size() + 1 < std::min<size_t>(count, kRequestsAtOnce)) {
      threads.emplace_back(serve);
    }
    serve();
  }
  for (const absl::Status& outcome : outcomes) MUSTER_RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace muster
